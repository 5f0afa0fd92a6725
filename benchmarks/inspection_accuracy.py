"""The mixture's accuracy, and what 3 defects among 80 good training images cost over many draws.

    python benchmarks/inspection_accuracy.py [SET ...]

It needs COVGEO_DATA, and takes about 35 minutes.
"""

import harness  # isort: skip  (first, as it sets the threads)

import sys
import warnings

import numpy as np
from sklearn.metrics import roc_auc_score

from covgeo.vision import PatchMixture
from covgeo.vision._sample import key_of

DRAWS = 10
FEATURES = {}


class Remembering(PatchMixture):
    """Runs the backbone once for each image, however many fits use it."""

    def _features(self, pixels):
        if (key := key_of(pixels)) not in FEATURES:
            FEATURES[key] = super()._features(pixels)
        return FEATURES[key]


def rejected(model, paths):
    return model.score(paths) > model.threshold


def cells(model, good, flawed):
    labels = np.repeat([0, 1], [len(good), len(flawed)])
    auroc = roc_auc_score(labels, model.score([*good, *flawed]))
    counts = (f"{rejected(model, paths).sum()} of {len(paths)}" for paths in (good, flawed))
    return " | ".join([str(model.count), f"{auroc:.3f}", *counts])


def study(name):
    folder, rng = harness.DATA / "images" / name, np.random.default_rng(2026)
    train, good = (sorted(folder.glob(f"{each}/good/*")) for each in ("train", "test"))
    flawed = np.array(sorted(set(folder.glob("test/*/*")) - set(good)))
    clean = Remembering().fit(train[:80])
    found, losses = rejected(clean, flawed), []
    for _ in range(DRAWS):
        drawn, rest = np.split(rng.permutation(len(flawed)), [3])
        model = Remembering().fit([*train[:80], *flawed[drawn]])
        losses.append(100 * (found[rest].mean() - rejected(model, flawed[rest]).mean()))
    lost = f"{np.mean(losses):.0f} ({min(losses):.0f} to {max(losses):.0f})"
    print(f"| {name} | {cells(clean, good, flawed)} | {lost} |", flush=True)
    if len(train) > 80:
        print(f"| {name} | {cells(Remembering().fit(train), good, flawed)} | |", flush=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Left out")
    print("| Set | Images | AUROC | Good rejected | Found | Points lost |\n" + "|---" * 6 + "|")
    for each in sys.argv[1:] or ("bottle", "kolektor", "screw", "magnetic_tile"):
        study(each)
