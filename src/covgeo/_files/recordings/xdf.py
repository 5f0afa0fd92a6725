"""XDF files, in which LabRecorder keeps streams of samples and of markers."""

import logging
import re
from pathlib import Path
from typing import Any

import numpy as np

from covgeo._errors import listing, spelled
from covgeo._files.recordings.stamped import raw_of, sampling_of
from covgeo.covariance._engine import trigger_events

_MARKERS = re.compile(r"mark|event|trig|stim", re.IGNORECASE)
_OTHER_TYPES = re.compile(r"aux|misc|acc|gyr|e[ockm]g|ppg|gsr|eda|resp|counter|batt", re.IGNORECASE)
_log = logging.getLogger("covgeo")


def read_xdf(path: Path, wanted: str | None) -> Any:
    """The EEG stream, or the one named `wanted`, with the events of all marker streams."""
    import pyxdf

    # pyxdf's own smoothing of the stamps would spread a loss of under a second over the recording.
    streams = pyxdf.load_xdf(path, dejitter_timestamps=False, verbose=False)[0]
    streams = [stream for stream in streams if len(stream["time_stamps"])]
    eeg = _chosen([stream for stream in streams if not _holds_markers(stream)], wanted)
    sampling = sampling_of(eeg["time_stamps"])
    if (
        abs((nominal := float(_field(eeg["info"], "nominal_srate") or 0)) - sampling.rate)
        < 0.02 * nominal
    ):
        sampling = sampling._replace(rate=nominal)
    events: list[tuple[int, str]] = []
    for stamps, names in map(_markers, filter(_holds_markers, streams)):
        samples = sampling.samples_at(stamps)
        events += [(at, name) for at, name in zip(samples, names, strict=True) if at >= 0 and name]
        if missed := (samples < 0).sum():
            _log.info(f"{path}: left out {missed:,} markers that came while no samples did.")

    signals = eeg["time_series"].T
    described = (_field(_field(eeg["info"], "desc"), "channels") or {}).get("channel", [])
    described = described if len(described) == len(signals) else [{}] * len(signals)
    names = [_field(each, "label") or f"Ch{k}" for k, each in enumerate(described, 1)]
    raw = raw_of(str(path), names, signals, sampling, events)
    types = dict(zip(raw.ch_names, (_field(each, "type") or "" for each in described), strict=True))
    others = {name: "misc" for name, kind in types.items() if _OTHER_TYPES.match(kind)}
    others |= {name: "stim" for name, kind in types.items() if _MARKERS.match(kind)}
    return raw.set_channel_types(others, on_unit_change="ignore")


def _field(element: Any, name: str) -> Any:
    """pyxdf gives each element of the XML as a list, or leaves it out."""
    return ((element or {}).get(name) or [None])[0]


def _holds_markers(stream: Any) -> bool:
    kind = _field(stream["info"], "type") or ""
    return isinstance(stream["time_series"], list) or bool(_MARKERS.match(kind))


def _chosen(streams: list[Any], wanted: str | None) -> Any:
    names = [_field(stream["info"], "name") for stream in streams]
    kinds = [(_field(stream["info"], "type") or "").upper() for stream in streams]
    if wanted:
        found = [k for k, name in enumerate(names) if name == wanted]
    else:
        found = [k for k, kind in enumerate(kinds) if kind == "EEG"] or list(range(len(streams)))
    if len(found) == 1:
        return streams[found[0]]
    if not streams:
        raise ValueError("it has no stream of samples")
    flag = spelled("stream", "")
    advice = f" Name one with {flag}" if flag else ""
    raise ValueError(f"its streams of samples are {listing([*map(repr, names)])}.{advice}")


def _markers(stream: Any) -> tuple[np.ndarray, list[str]]:
    """A marker is a sample, unless the stream is sampled regularly, like a trigger channel."""
    stamps, series = stream["time_stamps"], stream["time_series"]
    if isinstance(series, list):
        return stamps, ["/".join(filter(None, map(str.strip, row))) for row in series]
    if rate := float(_field(stream["info"], "nominal_srate") or 0):
        codes, samples = trigger_events(np.rint(series[:, 0]).astype(int), rate, np.zeros(1, int))
        return stamps[samples], list(map(str, codes))
    return stamps, [f"{code:.15g}" for code in series[:, 0]]
