"""
SSVEP with a filter bank
========================

From raw SSVEP epochs to a classifier.

::

    python examples/ssvep_classifier.py [EPOCHS.npz]

The file holds ``epochs`` (N, channels, times) at 256 Hz and ``labels``: 0 for rest, and 1, 2 and
3 for stimuli that flicker at 13, 17 and 21 Hz. Without a file, such a recording is simulated.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from covgeo import plot
from covgeo.estimators import MDM, Covariances, FilterBank, SSVEPClassifier

RATE, STIMULI = 256, (13, 17, 21)


def simulate():
    rng, labels = np.random.default_rng(0), np.arange(96) % 4
    phases = 2 * np.pi * np.array([0, *STIMULI])[labels, None] * np.arange(3 * RATE) / RATE
    sources = rng.standard_normal((96, 8, 3 * RATE))
    sources[:, 0] += 0.5 * np.sin(phases)
    return 1e-6 * rng.standard_normal((8, 8)) @ sources, labels


def main(path=None):
    epochs, labels = simulate() if path is None else map(np.load(path).get, ["epochs", "labels"])
    # Covariance is blind to frequency, so each stimulus's band becomes channels of its own.
    bank = FilterBank([(f - 0.5, f + 0.5) for f in STIMULI], RATE)
    for classifier in MDM(), SSVEPClassifier([1, 2, 3]):
        model = make_pipeline(bank, Covariances("oas"), classifier)
        print(f"{type(classifier).__name__}: {cross_val_score(model, epochs, labels).mean():.1%}")

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    views = {"Without the filter bank": epochs, "With it": bank.fit_transform(epochs)}
    for ax, (title, signals) in zip(figure.subplots(1, 2), views.items(), strict=True):
        plot.embedding(Covariances("oas").fit_transform(signals), labels, ax=ax).set_title(title)
    figure.savefig("ssvep_classifier.png", dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
