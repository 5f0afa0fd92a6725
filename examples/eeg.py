"""
A decoder for motor imagery
===========================

Fit a decoder, save it, run it on a later recording as if live, and draw where its sources lie.

::

    python examples/eeg.py [PICTURE.png [RECORDING ...]]

The last recording is decoded, after a fit on the others. They mark two classes as T1 and T2, as
PhysioNet's EEG Motor Movement/Imagery set does. Without any, two are simulated. This needs covgeo's
``eeg`` extra.
"""

import sys
import tempfile

import mne
import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression

import covgeo
from covgeo import plot
from covgeo.estimators import Covariances, Decoder, TangentSpace

RATE, CLASSES = 128, ["T1", "T2"]


def simulate(trials, seed):
    """Each electrode has a source under it, and imagining a hand quiets the one opposite."""
    rng, montage = np.random.default_rng(seed), mne.channels.make_standard_montage("biosemi32")
    places = np.array(list(montage.get_positions()["ch_pos"].values()))
    head = np.exp(-np.linalg.norm(places[:, None] - places, axis=2) / 0.04)
    sources = rng.standard_normal((len(places), trials, 8 * RATE))
    order = rng.permutation(CLASSES * (trials // 2))
    for name, channel in zip(CLASSES, ["C4", "C3"], strict=True):
        sources[montage.ch_names.index(channel), order == name, : 4 * RATE] *= 0.6
    info = mne.create_info(montage.ch_names, RATE, "eeg")
    raw = mne.io.RawArray(1e-5 * head @ sources.reshape(len(places), -1), info)
    raw.set_annotations(mne.Annotations(8.0 * np.arange(trials), 4, order))
    return raw.set_montage(montage)


def read(path):
    raw = mne.io.read_raw(path, preload=True)
    raw.rename_channels(lambda name: name.strip("."))  # PhysioNet pads its names with dots
    montage = next(name for name in mne.channels.get_builtin_montages() if name.endswith("1005"))
    return raw.set_montage(montage, match_case=False)


def patterns(recordings):
    """The same model from its steps, which can say where on the scalp it looks."""
    raw = mne.concatenate_raws([each.copy() for each in recordings]).filter(8, 32, method="iir")
    epochs = mne.Epochs(raw, event_id=CLASSES, tmin=0.5, tmax=3.5, baseline=None, preload=True)
    rows = (space := TangentSpace()).fit_transform(Covariances("oas").fit_transform(epochs))
    return space.patterns(LogisticRegression().fit(rows, epochs.events[:, 2]).coef_[0])[:2]


def main(picture="eeg.png", *recordings):
    *earlier, later = map(read, recordings) if recordings else (simulate(60, 0), simulate(14, 1))
    with tempfile.TemporaryDirectory() as folder:
        covgeo.save(Decoder("imagery", events=CLASSES).fit(earlier), f"{folder}/decoder")
        decoder = covgeo.load(f"{folder}/decoder")
    trials = decoder.decide(later)
    right = sum(trial.predicted == trial.label for trial in trials)
    print(
        "Held out in the fit, {correct} of {trials} trials are right.".format(**decoder.held_out_)
    )
    print(f"In the later recording, {right} of {len(trials)} are.")

    stream, samples, live = decoder.stream(), later.get_data().T, []
    for start in range(0, len(samples), 16):  # as an amplifier would send them
        live += stream.update(samples[start : start + 16])

    sources = patterns(earlier)
    peaks = " and ".join(later.ch_names[k] for k in abs(sources).argmax(axis=1))
    print(f"The strongest sources peak at {peaks}.")

    figure = Figure(figsize=(11, 3.2), layout="constrained")
    course, scalps = figure.subplots(1, 2, width_ratios=[3, 2])
    middle = np.mean(decoder.window_)
    course.plot([d.onset + middle for d in live], [d.probabilities[1] for d in live], "k", lw=1)
    for name, colour in zip(CLASSES, ["C0", "C1"], strict=True):
        spans = [(trial.onset, 4) for trial in trials if trial.label == name]
        course.broken_barh(spans, (0, 1), color=colour, alpha=0.3, lw=0, label=name)
    course.set(xlabel="Middle of the window (s)", ylabel="Probability of T2", ylim=(0, 1))
    course.legend(ncols=2, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    plot.patterns(sources, later.info, ax=scalps)
    figure.savefig(picture, dpi=120)


if __name__ == "__main__":
    mne.set_log_level("warning")
    main(*sys.argv[1:])
