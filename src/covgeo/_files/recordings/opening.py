"""Choosing the reader for a file, and keeping the brain's channels of what it gives."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from covgeo._errors import needs_extra
from covgeo._files.arrays import reading
from covgeo._files.recordings.bids import with_sidecars
from covgeo._files.recordings.cutting import Recording
from covgeo._files.recordings.edf import read_edf
from covgeo._files.recordings.eeglab import locking_events, read_struct
from covgeo._files.recordings.quiet import quiet
from covgeo._files.recordings.xdf import read_xdf
from covgeo._files.trials import Trials, chosen_channels
from covgeo.covariance._engine import brain_channels, timeline

_log = logging.getLogger("covgeo")


def open_raw(path: Path, *, rate: float | None = None, stream: str | None = None) -> Any:
    """A continuous recording as an MNE `Raw`, for `timeline` and `brain_channels`.

    `rate` is for a table without times, and `stream` names one of several in an XDF file.
    """
    with _reading(path) as mne:
        found = _opened(path, rate, stream)
    if isinstance(found, mne.BaseEpochs):
        raise ValueError(f"{path} holds epochs, and a continuous recording is needed.")
    return found


def read_recording(
    path: Path,
    *,
    channels: Sequence[str] | None = None,
    rate: float | None = None,
    stream: str | None = None,
    groups: str | None = None,
) -> Recording | Trials:
    """A file's brain channels, or else `channels`. `groups` is a column of epochs' metadata."""
    with _reading(path) as mne:
        found = _opened(path, rate, stream)
        events = None if isinstance(found, mne.BaseEpochs) else timeline(found)
    names = chosen_channels(path, found.ch_names, channels or brain_channels(found.info))
    metadata = getattr(found, "metadata", None)
    if groups and (metadata is None or groups not in metadata):
        raise ValueError(
            f"--groups: {path} has no column {groups!r} in its metadata. "
            "To keep each file whole, give --groups file."
        )
    with _reading(path):
        found.pick(names)
        if events is not None:
            return Recording(str(path), found, events)
        # MNE widens what was stored in at most 24 bits, which would pass rounding off as signal.
        values = found.get_data().astype(np.float32)
        return Trials(
            "epochs",
            values,
            True,
            _event_names(found, path),
            groups=found.metadata[groups].to_numpy(str) if groups else None,
            rate=found.info["sfreq"],
            start=found.tmin,
            channels=names,
            kinds=found.get_channel_types(),
        )


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    with needs_extra("eeg", f"{path} is not an .npz, .npy or .mat file. Reading a recording"):
        import mne

        with reading(f"{path} as a recording"), quiet():
            yield mne


def _opened(path: Path, rate: float | None, stream: str | None) -> Any:
    import mne

    name = path.name.lower()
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
    elif name.endswith(".mat"):
        raw = read_struct(path)
    else:
        raw = _read_by_mne(path)
    return with_sidecars(raw, path)


def _read_by_mne(path: Path) -> Any:
    import mne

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
            own or name for own, name in zip(locking_events(epochs, path), labels, strict=True)
        ]
    return np.array(labels)
