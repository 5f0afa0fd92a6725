"""Choosing the reader for a file, and keeping the brain's channels of what it gives."""

import gzip
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from covgeo._errors import needs_extra
from covgeo._files.arrays import ARRAY_SUFFIXES, read_arrays, reading
from covgeo._files.matlab import variables
from covgeo._files.members import check_unpacked, most_unpacked
from covgeo._files.recordings.bids import with_sidecars
from covgeo._files.recordings.cutting import Recording
from covgeo._files.recordings.edf import read_edf
from covgeo._files.recordings.eeglab import classes_at_zero, raw_of_struct
from covgeo._files.recordings.headbands import read_table
from covgeo._files.recordings.quiet import quiet
from covgeo._files.recordings.xdf import read_xdf
from covgeo._files.streams import STANDARD
from covgeo._files.toolboxes import structs
from covgeo._files.trials import Trials, chosen_channels, read_trials
from covgeo.covariance._engine import borne_out, brain_channels, timeline


def open_recording(
    path: Path,
    *,
    names: Sequence[str | None] = (),
    rate: float | None = None,
    stream: str | None = None,
) -> Any:
    """An MNE `Raw` with all its channels if the file is continuous, or else its `Trials`.

    `names` are the array, labels and axes of `read_trials`. `rate` is for a file that lacks one,
    and `stream` names one of several in an XDF file.
    """
    found = _contents(path, names, None, rate, stream)
    return found.pick(found.brain) if isinstance(found, Trials) and found.brain else found


def read_recording(
    path: Path,
    *,
    names: Sequence[str | None] = (),
    groups: str | None = None,
    channels: Sequence[str] | None = None,
    rate: float | None = None,
    stream: str | None = None,
) -> Recording | Trials:
    """A file's brain channels, or else `channels`. `groups` names an array or a column."""
    found = _contents(path, names, groups, rate, stream)
    if not isinstance(found, Trials):
        chosen = chosen_channels(path, found.ch_names, channels or brain_channels(found.info))
        with _reading(path):
            events = timeline(found)
            return Recording(str(path), found.pick(chosen), events)
    if not channels and found.brain is None:
        return found
    if not found.channels:
        raise ValueError(f"--channel needs the channels' names. Add 'ch_names' to {path}.")
    return found.pick(chosen_channels(path, found.channels, channels or found.brain or []))


def holds_arrays(path: Path) -> bool:
    return path == STANDARD or path.is_fifo() or path.suffix.lower() in ARRAY_SUFFIXES


def _contents(
    path: Path,
    names: Sequence[str | None],
    groups: str | None,
    rate: float | None,
    stream: str | None,
) -> Any:
    if holds_arrays(path):
        found = structs(arrays := read_arrays(path))
        stacks = any(len(shape) == 3 for shape in arrays.shapes.values())
        if any(names) or stacks or [struct.continuous for struct in found] != [True]:
            array, labels, axes = names or (None, None, None)
            trials = read_trials(arrays, array, labels, axes, groups)
            return trials._replace(rate=trials.rate or rate)
    elif any(names):
        raise ValueError(f"--array, --labels and --axes are for .npz, .npy and .mat, not {path}.")
    with _reading(path) as mne:
        opened = raw_of_struct(found[0]) if holds_arrays(path) else _opened(path, rate, stream)
    metadata = getattr(opened, "metadata", None)
    if groups and (metadata is None or groups not in metadata):
        raise ValueError(
            f"--groups: {path} has no column {groups!r} in its metadata. "
            "To keep each file whole, give --groups file."
        )
    with _reading(path):
        return _trials(opened, path, groups) if isinstance(opened, mne.BaseEpochs) else opened


def _trials(epochs: Any, path: Path, groups: str | None) -> Trials:
    # MNE widens what was stored in at most 24 bits, which would pass rounding off as signal.
    values, brain = epochs.get_data(copy=False).astype(np.float32), brain_channels(epochs.info)
    # Events count the recording's samples, also after the epochs were decimated or resampled.
    onsets = np.rint(epochs.events[:, 0] * epochs.info["sfreq"] / epochs._raw_sfreq).astype(int)
    return Trials(
        "epochs",
        values,
        True,
        _event_names(epochs, path),
        groups=epochs.metadata[groups].to_numpy(str) if groups else None,
        rate=epochs.info["sfreq"],
        start=epochs.tmin,
        channels=epochs.ch_names,
        kinds=epochs.get_channel_types(),
        onsets=borne_out(values, onsets),
        brain=brain,
    )


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    with needs_extra("eeg", f"Reading {path} as a recording"):
        import mne

        with reading(f"{path} as a recording"), quiet():
            yield mne


def _opened(path: Path, rate: float | None, stream: str | None) -> Any:
    import mne

    name = path.name.lower()
    _check_unpacked(path, name)
    # These formats hold either kind, and each of MNE's readers refuses the other.
    with suppress(ValueError):
        if name.endswith((".fif", ".fif.gz")):
            return with_sidecars(mne.read_epochs(path, proj=False), path)
        if name.endswith(".set"):
            return with_sidecars(mne.read_epochs_eeglab(path), path)
    if name.endswith((".edf", ".bdf")):
        raw = read_edf(path)
    elif name.endswith((".xdf", ".xdfz", ".xdf.gz")):
        raw = read_xdf(path, stream)
    elif name.endswith((".csv", ".tsv", ".txt")) and not _is_boxy(path):
        raw = read_table(path, rate)
    else:
        raw = _read_by_mne(path)
    return with_sidecars(raw, path)


def _check_unpacked(path: Path, name: str) -> None:
    if name.endswith(".set"):
        check_unpacked(sum(variable[-1] for variable in variables(path)), path)
    if name.endswith((".gz", ".xdfz")):
        with gzip.open(path) as file:
            check_unpacked(file.seek(most_unpacked(path) + 1), path)


def _is_boxy(path: Path) -> bool:
    """The one text format that MNE reads."""
    with path.open("rb") as file:
        return b"BOXY.EXE" in file.read(100)


def _read_by_mne(path: Path) -> Any:
    import mne

    if path.suffix in (".eeg", ".vmrk") and (header := path.with_suffix(".vhdr")).exists():
        path = header
    try:
        return mne.io.read_raw(path)
    except ValueError as error:  # its advice is for those who call MNE themselves
        cause = str(error)
        if "allow_maxshield" in cause:
            cause = "it was recorded with internal active shielding, and needs MaxFilter first"
        elif cause.startswith("Unsupported") and "Try reading" not in cause:
            cause = "it is not an .npz, .npy or .mat file, nor in a format that MNE knows"
        raise ValueError(cause.partition(" Consider using")[0]) from None


def _event_names(epochs: Any, path: Path) -> np.ndarray:
    names = {code: name for name, code in epochs.event_id.items()}
    labels = [names[code] for code in epochs.events[:, 2]]
    if path.suffix.lower() == ".set":
        labels = [
            own or name for own, name in zip(classes_at_zero(epochs, path), labels, strict=True)
        ]
    return np.array(labels)
