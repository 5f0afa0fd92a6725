"""What MNE's readers leave undone for EEGLAB's files."""

from pathlib import Path
from typing import Any

import numpy as np

from covgeo._files.toolboxes import Struct, locking_events


def classes_at_zero(epochs: Any, path: Path) -> np.ndarray:
    """MNE names an epoch after all events inside it, but its class is the one at time zero."""
    import mne

    notes, rate = mne.read_annotations(path), epochs.info["sfreq"]
    names, zero = np.array(notes.description.tolist(), str), -epochs.tmin * rate
    return locking_events(names, notes.onset * rate, len(epochs), len(epochs.times), zero)


def raw_of_struct(struct: Struct) -> Any:
    """A continuous recording that was saved in a .mat file, which MNE's reader does not take."""
    import mne

    signals, rate = struct.arrays[struct.key], float(struct.vector("srate")[0])
    channels, brain = struct.channels(), struct.brain_channels()
    kinds = ["eeg" if name in brain else "misc" for name in channels]
    info = mne.create_info(channels or len(signals), rate, kinds or "eeg")
    names, places, durations = struct.events()
    raw = mne.io.RawArray(1e-6 * signals.astype(float), info)  # from microvolts
    return raw.set_annotations(mne.Annotations(places / rate, durations / rate, names))
