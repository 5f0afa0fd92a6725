"""Simulated EEG sessions of each paradigm, as MNE recordings."""

import numpy as np

RATE = 128
CHANNELS = ["C3", "C4", "Cz", "Pz", "P3", "P4", "O1", "O2"]
_HEAD = np.geomspace(1, 6, 8)[:, None] * (np.eye(8) + np.tri(8) / 2)
_T = np.arange(2 * RATE) / RATE
_RHYTHM, _PEAK = np.sin(2 * np.pi * 11 * _T), 1.5 * np.exp(-(((_T - 0.35) / 0.08) ** 2))

# Each event, the source that it drives, and the wave that it adds.
PARADIGMS = {
    "imagery": [("left", 0, _RHYTHM), ("right", 1, _RHYTHM)],
    "p300": [("standard", 3, 0 * _T)] * 4 + [("target", 3, _PEAK)],
    "ssvep": [("rest", 6, 0 * _T)]
    + [(f"{f} Hz", 6, np.sin(2 * np.pi * f * _T)) for f in (13, 17, 21)],
}


def session(paradigm="imagery", trials=40, seed=0):
    """A trial every 2 s from the second on, with a large offset on each channel."""
    import mne

    rng, kinds = np.random.default_rng(seed), PARADIGMS[paradigm]
    order = [kinds[k % len(kinds)] for k in rng.permutation(trials)]
    sources = rng.standard_normal((8, trials + 2, len(_T)))
    for trial, (_, source, wave) in enumerate(order, 1):
        sources[source, trial] += wave
    signals = 1e-5 * _HEAD @ sources.reshape(8, -1) + 1e-2 * rng.standard_normal((8, 1))
    raw = mne.io.RawArray(signals, mne.create_info(CHANNELS, RATE, "eeg"), verbose="error")
    onsets = 2.0 * np.arange(1, trials + 1)
    return raw.set_annotations(mne.Annotations(onsets, 2, [name for name, _, _ in order]))


def labels(raw):
    return np.array(raw.annotations.description.tolist())
