"""What MNE's readers leave undone for EEGLAB's files."""

from pathlib import Path
from typing import Any

import numpy as np

from covgeo._files.arrays import read_arrays


def locking_events(epochs: Any, path: Path) -> list[str]:
    """MNE names an epoch after all events inside it, but its class is the one at time zero."""
    import mne

    notes, rate = mne.read_annotations(path), epochs.info["sfreq"]
    zeros = np.arange(len(epochs)) * len(epochs.times) / rate - epochs.tmin
    at_zero = (notes.description[abs(notes.onset - zero) < 1.5 / rate] for zero in zeros)
    return ["/".join(sorted(set(names))) for names in at_zero]


def read_struct(path: Path) -> Any:
    """A continuous recording from the struct `EEG`, saved in a .mat file."""
    import mne

    arrays = read_arrays(path)
    if "event_samples" not in arrays:
        raise ValueError("it holds no EEGLAB struct with continuous data and events")
    signals, rate = arrays["data"], arrays["srate"].item()
    names = arrays["ch_names"].tolist() if "ch_names" in arrays else len(signals)
    raw = mne.io.RawArray(1e-6 * signals.astype(float), mne.create_info(names, rate, "eeg"))
    onsets, durations = arrays["event_samples"].T / rate
    return raw.set_annotations(mne.Annotations(onsets, durations, arrays["event_names"]))
