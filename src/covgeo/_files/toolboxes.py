"""What the structs of EEGLAB and FieldTrip say about their samples, among a file's arrays."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from covgeo._files.arrays import Arrays, reading
from covgeo.covariance._engine import electrodes

_EEGLAB = ("setname", "nbchan", "pnts", "chanlocs.labels")  # any of them, beside data and srate
# Their own fields, which describe channels, events or the whole set and not the trials.
_OWN = re.compile(
    r"(label|group|subject)$|(chanlocs|urchanlocs|chaninfo|event|urevent|epoch|etc|reject|stats"
    r"|dipfit|cfg|hdr|elec|grad|opto)\."
)
_NOT_BRAIN = re.compile(r"e[ockm]g|[hv]eog|misc|aux|stim|trig|resp|gsr|ref_?meg", re.IGNORECASE)
_log = logging.getLogger("covgeo")


class Struct(NamedTuple):
    """A toolbox's struct. `prefix` is its name with a dot, or "" if its fields were saved alone."""

    arrays: Arrays
    prefix: str
    samples: str  # "data" in EEGLAB, and "trial" in FieldTrip

    def get(self, field: str, missing: Sequence[float] = ()) -> np.ndarray:
        key = self.arrays.keys_by_path.get(self.prefix + field)
        return self.arrays[key] if key and self.arrays.is_readable(key) else np.array(missing)

    def vector(self, field: str, missing: Sequence[float] = ()) -> np.ndarray:
        return self.get(field, missing).ravel()

    @property
    def key(self) -> str:
        return self.arrays.keys_by_path[self.prefix + self.samples]

    @property
    def continuous(self) -> bool:
        return self.samples == "data" and len(self.arrays.shapes[self.key]) == 2

    def own_keys(self) -> set[str]:
        return {
            key
            for path, key in self.arrays.keys_by_path.items()
            if path.startswith(self.prefix) and _OWN.match(path.removeprefix(self.prefix))
        }

    def channels(self) -> list[str]:
        return [*map(str, self.vector("chanlocs.labels" if self.samples == "data" else "label"))]

    def brain_channels(self) -> list[str]:
        names = self.channels()
        kinds = dict(zip(names, map(str, self.vector("chanlocs.type")), strict=False))
        return electrodes([name for name in names if not _NOT_BRAIN.match(kinds.get(name, ""))])

    def events(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """EEGLAB's: their names, and their places and durations in samples."""
        names = np.array([str(x).removesuffix(".0") for x in self.vector("event.type")], str)
        places = self.vector("event.latency").astype(float) - 1
        durations = np.nan_to_num(self.vector("event.duration", [0] * len(names)).astype(float))
        placed = np.isfinite(places)
        return names[placed], places[placed], durations[placed]


class Epoched(NamedTuple):
    values: np.ndarray  # (N, channels, times)
    labels: np.ndarray | None
    rate: float
    start: float | None
    onsets: np.ndarray | None = None


def structs(arrays: Arrays) -> list[Struct]:
    def has(*fields: str) -> list[bool]:
        return [prefix + field in arrays.keys_by_path for field in fields]

    found = []
    for path in arrays.keys_by_path if arrays.matlab else ():
        prefix, field = path[: (cut := path.rfind(".") + 1)], path[cut:]
        eeglab = field == "data" and all(has("srate")) and any(has(*_EEGLAB))
        if eeglab or (field == "trial" and all(has("label", "time"))):
            found.append(Struct(arrays, prefix, field))
    return found


def epoched(struct: Struct) -> Epoched:
    with reading(f"{struct.key!r} in {struct.arrays.source}"):
        return _from_eeglab(struct) if struct.samples == "data" else _from_fieldtrip(struct)


def _from_eeglab(struct: Struct) -> Epoched:
    """An epoch's class is its event at time zero. Latencies count the epochs end to end."""
    values = struct.arrays[struct.key]
    if values.ndim != 3:
        raise ValueError("it holds no epochs. If its samples are in an .fdt, give the .set file")
    values, rate = values.transpose(2, 0, 1), float(struct.vector("srate")[0])
    start = next(map(float, struct.vector("xmin")), None)
    names, places, _ = struct.events()
    labels = locking_events(names, places, len(values), values.shape[-1], -(start or 0) * rate)
    if not len(names):  # then an epoch has a class only if it lists one event
        labels = struct.vector("epoch.eventtype")
    whole = len(labels) == len(values) and labels.dtype != object and "" not in labels.tolist()
    return Epoched(values, labels if whole else None, rate, start)


def locking_events(
    names: np.ndarray, places: np.ndarray, count: int, times: int, zero: float
) -> np.ndarray:
    """For each of `count` epochs of `times` samples, its events at the sample `zero`, as "a/b"."""
    epochs = np.rint((places - zero) / times).astype(int)
    locked = (abs(places - zero - epochs * times) < 1.5) & (epochs >= 0) & (epochs < count)
    found: list[set[str]] = [set() for _ in range(count)]
    for epoch, name in zip(epochs[locked], names[locked], strict=True):
        found[epoch].add(name)
    return np.array(["/".join(sorted(each)) for each in found])


def _from_fieldtrip(struct: Struct) -> Epoched:
    """Each trial has a time axis of its own, and all are cut to the times that they share."""
    source, trials, axes = struct.arrays.source, struct.arrays[struct.key], struct.get("time")
    if (trials.ndim != 3 and trials.dtype != object) or len(trials) < 2:
        raise ValueError("it holds one stretch of samples. Cut it up with ft_redefinetrial")
    shared = axes.dtype != object and axes.size == trials.shape[-1]  # after ft_timelockanalysis
    times = [np.ravel(axis) for axis in ([axes] * len(trials) if shared else axes)]
    rate = float(struct.vector("fsample", [round((len(times[0]) - 1) / np.ptp(times[0]), 6)])[0])
    starts, lengths = np.array([[axis[0], len(axis)] for axis in times]).T
    skipped = np.rint((starts.max() - starts) * rate).astype(int)
    start: float | None = starts.max()
    if (lengths - skipped).min() < 2 or np.ptp(starts) * rate > lengths.max():
        skipped, start = 0 * skipped, None  # pieces of a recording, which keep its clock
    length = int((lengths - skipped).min())
    if length < lengths.max():
        _log.info(f"{source}: cut the trials to the {length / rate:g} s that they all have.")
    values = np.stack(
        [np.atleast_2d(x)[:, k : k + length] for x, k in zip(trials, skipped, strict=True)]
    )
    spans, info = struct.get("sampleinfo"), struct.vector("trialinfo")
    onsets = spans[:, 0].astype(int) + skipped if spans.shape == (len(values), 2) else None
    # Of several columns in trialinfo, only its owner knows which is the class.
    labels = info if len(info) == len(values) and info.dtype != object else None
    return Epoched(values, labels, rate, start, onsets)
