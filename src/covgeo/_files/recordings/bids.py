"""The sidecars of a BIDS recording, which overrule what the file itself says."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from covgeo._files.recordings.edf import PAUSE
from covgeo.covariance._engine import is_trigger, timeline, trigger_channels

_BRAIN = {"EEG", "ECOG", "SEEG", "DBS", "N/A"}
_log = logging.getLogger("covgeo")


def with_sidecars(recording: Any, path: Path) -> Any:
    """`recording`, with the bad channels, the types and, if it is continuous, the events."""
    import mne

    if channels := _sidecar(path, "channels"):
        _mark_channels(recording, channels)
    if isinstance(recording, mne.io.BaseRaw) and (events := _sidecar(path, "events")):
        _replace_events(recording, events)
    return recording


def _sidecar(path: Path, suffix: str) -> Path | None:
    """By BIDS's inheritance: the nearest file, up to the data set's root, whose entities apply."""
    *entities, modality = path.name.partition(".")[0].split("_")
    if modality not in ("eeg", "meg", "ieeg", "nirs") or not entities:
        return None
    for folder in path.absolute().parents[:4]:  # modality, session, subject, root
        found = {file: {*file.name.split("_")[:-1]} for file in folder.glob(f"*{suffix}.tsv")}
        if applying := [file for file in sorted(found) if found[file] <= {*entities}]:
            closest = max(applying, key=lambda file: len(found[file]))
            _log.info("%s: taking the %s from %s.", path.name, suffix, closest.name)
            return closest
        if not (folder.name == modality or folder.name.startswith(("sub-", "ses-"))):
            break
    return None


def _mark_channels(recording: Any, sidecar: Path) -> None:
    table = pd.read_csv(
        sidecar, sep="\t", dtype=str, keep_default_na=False, encoding_errors="replace"
    )
    kinds = dict(zip(recording.ch_names, recording.get_channel_types(), strict=True))
    for row in table.map(str.strip).to_dict("records"):
        name, kind = row["name"], row.get("type", "n/a").upper()
        bad = row.get("status", "").lower() == "bad"
        if name not in kinds:
            if bad or (kind not in _BRAIN | {"TRIG"} and len(table) == len(kinds)):
                raise ValueError(f"{sidecar.name} describes a channel {name!r}, which it lacks")
        elif kinds[name] == "eeg" and kind not in _BRAIN and not kind.startswith(("MEG", "NIRS")):
            new = "stim" if kind == "TRIG" else "emg" if kind == "EMG" else "misc"
            recording.set_channel_types({name: new}, on_unit_change="ignore")
        elif bad and name not in recording.info["bads"]:
            recording.info["bads"] += [name]


def _replace_events(raw: Any, sidecar: Path) -> None:
    """The file's own events stay only under names that the sidecar does not use.

    A sidecar often repeats them, with onsets that were corrected for a delay.
    """
    import mne
    from mne_bids import events_file_to_annotation_kwargs

    if PAUSE in raw.annotations.description:
        raise ValueError(
            f"it has a pause, and {sidecar.name} does not say whether its onsets count that time"
        )
    given = events_file_to_annotation_kwargs(sidecar)
    if {*given["description"]} == {"n/a"}:
        given["description"] = _in_another_column(given["extras"], sidecar)
    tags = {tag for name in given["description"] for tag in name.split("/")}
    own, notes, rate = timeline(raw), raw.annotations, raw.info["sfreq"]
    notes.delete(np.flatnonzero([name in own.names for name in notes.description]))
    raw.drop_channels(trigger_channels(raw.info))
    kept = own.take(np.array([tags.isdisjoint(name.split("/")) for name in own.names], bool))
    for onsets, durations, names in (
        (given["onset"], np.nan_to_num(given["duration"]), given["description"]),
        (kept.onsets / rate, kept.durations, kept.names),
        (own.stretches[1:, :1].ravel() / rate, 0, "EDGE boundary"),
        (own.rejected[:, 0] / rate, np.diff(own.rejected).ravel() / rate, "BAD trial"),
    ):
        added = mne.Annotations(onsets + raw.first_time, durations, names)
        notes.append(added.onset, added.duration, added.description)


def _in_another_column(rows: list[dict[str, Any]] | None, sidecar: Path) -> list[str]:
    """BIDS does not require a trial_type, and data sets with HED tags call it event_type."""
    columns = sorted(rows[0]) if rows else []
    if len(named := [*filter(is_trigger, columns)]) != 1:
        raise ValueError(
            f"{sidecar.name} does not say which column names its events. Call that one trial_type"
        )
    return [str(row[named[0]]) for row in rows or []]
