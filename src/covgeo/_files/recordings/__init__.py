"""EEG and MEG recordings, raw or epoched. Every format becomes one of MNE's objects."""

from covgeo._files.recordings.cutting import Interval, Recording, cut, usual_window
from covgeo._files.recordings.opening import holds_arrays, open_recording, read_recording
from covgeo._files.recordings.quiet import quiet

__all__ = [
    "Interval",
    "Recording",
    "cut",
    "holds_arrays",
    "open_recording",
    "quiet",
    "read_recording",
    "usual_window",
]
