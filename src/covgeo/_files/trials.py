"""Files of trials: matrices or epochs, with their labels and groups."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from covgeo._errors import listing, spelled
from covgeo._files.arrays import Arrays, read_arrays
from covgeo._files.toolboxes import Struct, epoched, structs
from covgeo.covariance._engine import borne_out, electrodes, is_montage, matching_channels

MOST_TRIALS = 1_000_000
_MATRIX_NAMES = ("covs", "covariances", "matrices")
_DATA_NAMES = (*_MATRIX_NAMES, "epochs", "x", "data")
_LABEL_NAMES = ("labels", "label", "y", "classes", "target")
_GROUP_NAMES = ("groups", "group", "subjects", "subject")
_RATE_NAMES = ("sfreq", "srate", "fs", "fsample")
_AXES = {"trial": "trials", "epoch": "trials", "channel": "channels"}
_AXES |= {"time": "times", "sample": "times"}
_EPOCH_AXES = ("trials", "channels", "times")
_MATRIX_AXES = ("trials", "channels", "channels")
_log = logging.getLogger("covgeo")


class Trials(NamedTuple):
    name: str  # of the array in the file
    values: np.ndarray  # (N, n, n), or epochs (N, channels, times), in the dtype of the file
    are_epochs: bool
    labels: np.ndarray | None
    groups: np.ndarray | None = None
    rate: float | None = None  # samples a second
    start: float | None = None  # the time of an epoch's first sample, in seconds after its event
    channels: list[str] | None = None
    kinds: Sequence[str] = ()  # MNE's type of each channel, if it came from there
    onsets: np.ndarray | None = None  # the sample at which each epoch starts in its recording
    bands: np.ndarray | None = None  # the epochs once filtered, (N, bands, channels, times)
    files: np.ndarray | None = None  # the number of each trial's file, once they are pooled
    brain: list[str] | None = None  # the channels to use, where the file also has others

    def events(self) -> list[str]:
        """The labels as text, in which 1.0 is 1."""
        floats = self.labels is not None and self.labels.dtype.kind == "f"
        names = [] if self.labels is None else map(str, self.labels)
        return [name.removesuffix(".0") if floats else name for name in names]

    def take(self, chosen: np.ndarray) -> "Trials":
        """Some of the trials of one file, before any filtering."""
        columns = {name: getattr(self, name) for name in ("values", "labels", "groups", "onsets")}
        return self._replace(**{name: c[chosen] for name, c in columns.items() if c is not None})

    def pick(self, names: Sequence[str]) -> "Trials":
        """Some of the channels, in this order."""
        rows = [(self.channels or []).index(name) for name in names]
        return self._replace(
            values=self.values[:, rows] if self.are_epochs else self.values[:, rows][:, :, rows],
            bands=None if self.bands is None else self.bands[:, :, rows],
            channels=list(names),
            kinds=self.kinds and [self.kinds[row] for row in rows],
        )


def chosen_channels(source: object, present: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The channels to use, after saying which are not."""
    flag, found = spelled("channel", ""), matching_channels(wanted, present)
    wanted = [present[found[name]] if name in found else name for name in wanted]
    if missing := [name for name in wanted if name not in present]:
        raise ValueError(f"{source} has no channel {missing[0]!r}. It has {listing(present, 400)}.")
    if not wanted:
        raise ValueError(
            f"{source} has no good channel that records the brain. It has {listing(present, 400)}."
            + f" Name those to use with {flag}." * bool(flag)
        )
    if others := [name for name in present if name not in wanted]:
        _log.info("%s: left out the channels %s.", source, listing(others, 400))
    return list(wanted)


def read_trials(
    source: str | os.PathLike[str] | Arrays,
    array: str | None = None,
    labels: str | None = None,
    axes: str | None = None,
    groups: str | None = None,
) -> Trials:
    """What is not named is found by its usual names in any case, with the trials first or last."""
    stored = _parse_axes(axes) if axes else None
    arrays = source if isinstance(source, Arrays) else read_arrays(source)
    toolboxes = {struct.key: struct for struct in structs(arrays)}
    own = {key for struct in toolboxes.values() for key in struct.own_keys()}
    name = _named(arrays, array, "--array") if array else _only_stack(arrays, toolboxes)
    struct, shape = None if stored else toolboxes.get(name), arrays.shapes[name]
    if len(shape) != 3 and not struct:
        raise ValueError(
            f"{name!r} in {arrays.source} is {shape}, and needs three axes: "
            "(N, n, n) or (N, channels, times)."
        )
    if max(shape) > MOST_TRIALS:
        raise ValueError(
            f"{name!r} in {arrays.source} is {shape}, and the limit is {MOST_TRIALS:,} trials or "
            "times. Save a part of it."
        )
    y = _described(arrays, name, labels, "--labels", _LABEL_NAMES, own)
    sets = _described(arrays, name, groups, "--groups", _GROUP_NAMES, own)
    if array and not struct:  # the usual names may describe another array of the file
        y = y if labels or y is None or len(y) in shape else None
        sets = sets if groups or sets is None or len(sets) in shape else None
    counts = {len(column) for column in (y, sets) if column is not None}
    trials = _of_struct(struct, y) if struct else _of_array(arrays, name, stored, counts, y)
    if trials.values.dtype.kind not in "fiubc":
        raise ValueError(f"{name!r} in {arrays.source} holds {trials.values.dtype}, not numbers.")
    if wrong := counts - {len(trials.values)}:
        count = wrong.pop()
        elsewhere = " Or name the axis that has as many with --axes." * (count in shape)
        raise ValueError(
            f"{arrays.source} has {len(trials.values)} trials in {name!r}, but {count} labels or "
            f"groups. Give one for each trial.{elsewhere}"
        )
    return trials._replace(groups=sets)


def _of_struct(struct: Struct, y: np.ndarray | None) -> Trials:
    values, own, rate, start, onsets = epoched(struct)
    y = _words_or_numbers(own, "trialinfo", struct.arrays) if y is None and own is not None else y
    trials = Trials(
        struct.key, values, True, y, None, rate, start, onsets=borne_out(values, onsets)
    )
    if len(channels := struct.channels()) != values.shape[1]:
        return trials
    return trials._replace(channels=channels, brain=struct.brain_channels())


def _of_array(
    arrays: Arrays, name: str, axes: tuple[str, ...] | None, counts: set[int], y: np.ndarray | None
) -> Trials:
    values = arrays[name]
    if values.dtype.kind in "fiubc":
        axes = axes or _guess_axes(arrays, name, values, counts)
        values = values.transpose(sorted(range(3), key=lambda k: _EPOCH_AXES.index(axes[k])))
    (rate,) = _remark(arrays, _RATE_NAMES, 1, "fiu") or [None]
    (start,) = _remark(arrays, ["tmin", "xmin"], 1, "fiu") or [None]
    channels = _remark(arrays, ["ch_names"], values.shape[1], "U")
    trials = Trials(name, values, "times" in (axes or ()), y, None, rate, start, channels)
    if trials.are_epochs and channels and is_montage(channels):
        return trials._replace(brain=brain if (brain := electrodes(channels)) != channels else None)
    return trials


def _parse_axes(text: str) -> tuple[str, ...]:
    words = re.findall(r"\w+", text.lower())
    axes = tuple(_AXES.get(word.removesuffix("s"), word) for word in words)
    if sorted(axes) not in (sorted(_EPOCH_AXES), sorted(_MATRIX_AXES)):
        raise ValueError(
            f"--axes must put trials, channels and times in the file's order, not {text!r}. "
            "For matrices, name channels twice, as in channels,channels,trials."
        )
    return axes


def _named(arrays: Arrays, name: str, flag: str) -> str:
    found = arrays.find(name)
    if len(found) != 1:
        problem = "several arrays" if found else "no array"
        raise ValueError(
            f"{flag}: {arrays.source} has {problem} {name!r}. It holds {arrays.contents()}."
        )
    return found[0]


def _only_stack(arrays: Arrays, toolboxes: Collection[str]) -> str:
    stacks = [name for name, shape in arrays.shapes.items() if len(shape) == 3]
    usual = ([name for name in arrays.find(each) if name in stacks] for each in _DATA_NAMES)
    found = next(filter(None, usual), [*toolboxes] or stacks)
    if len(found) != 1:
        ragged = any(
            max(arrays.layout(name), default=0) > 1 and arrays[name].dtype == object
            for name in arrays
        )
        advice = " Its cells must all have one size." * ragged
        advice = " Choose with --array NAME and --labels NAME." if found else advice
        raise ValueError(
            f"{arrays.source} needs an array 'covs' (N, n, n) or 'epochs' (N, channels, times). "
            f"It holds {arrays.contents()}.{advice}"
        )
    return found[0]


def _usual(
    arrays: Arrays, names: Iterable[str], beside: str = "", unfit: Collection[str] = ()
) -> str | None:
    """The first array to have one of these names, in the struct of `beside` if it has one."""
    struct = beside[: beside.rfind(".") + 1]
    found = (arrays.find(prefix + name) for prefix in (struct, "") for name in names)
    fitting = ([key for key in keys if key not in unfit] for keys in found)
    return next((keys[0] for keys in fitting if len(keys) == 1), None)


def _remark(arrays: Arrays, names: Iterable[str], size: int, kinds: str) -> list[Any] | None:
    """An array that describes the recording. One of another form is not meant for us."""
    name = _usual(arrays, names)
    with suppress(ValueError):  # it is pickled, or an object of MATLAB's
        if name and np.prod(arrays.shapes[name]) == size and arrays[name].dtype.kind in kinds:
            return arrays[name].ravel().tolist()
    return None


def _described(
    arrays: Arrays, data: str, given: str | None, flag: str, usual: Sequence[str], own: set[str]
) -> np.ndarray | None:
    """The labels or groups of `data`: the array that was `given`, or one of the `usual` names."""
    if given and (indexed := re.fullmatch(r"(.+):([1-9]\d*)", given)):
        table = arrays[name := _named(arrays, indexed[1], flag)]
        if table.ndim != 2 or int(indexed[2]) > table.shape[1]:
            raise ValueError(f"{flag}: {name!r} in {arrays.source} has no column {indexed[2]}.")
        return _words_or_numbers(table[:, int(indexed[2]) - 1], name, arrays)
    # Nothing, or a single value such as a person's number, describes the file and not its trials.
    single = {key for key, shape in arrays.shapes.items() if np.prod(shape) <= 1}
    found = _named(arrays, given, flag) if given else _usual(arrays, usual, data, own | single)
    if not found and usual == _LABEL_NAMES:  # so that an object in their place is named
        found = _usual(arrays, usual, data, own | {*filter(arrays.is_readable, arrays)})
    if not found:
        return None
    column = arrays[found]
    if column.ndim == 2 and column.shape == arrays.layout(data):  # one for each cell
        column = column.ravel(order="F")
    if column.dtype.kind not in "fiubSUM" or column.size not in column.shape:
        advice = f" To take its first column, give {flag} {found}:1." * (column.ndim == 2)
        raise ValueError(
            f"{found!r} in {arrays.source} must be one number or word for each trial.{advice}"
        )
    return _words_or_numbers(column.ravel(), found, arrays)


def _words_or_numbers(column: np.ndarray, name: str, arrays: Arrays) -> np.ndarray:
    where = arrays.source
    if arrays.matlab and column.dtype.kind == "U" and "" in column:
        place = column.tolist().index("")
        raise ValueError(f"{name}[{place}] in {where} is empty. Fill it, or drop that trial.")
    if column.dtype.kind == "f" and not np.isfinite(column).all():
        place = np.isfinite(column).argmin()
        raise ValueError(
            f"{name}[{place}] in {where} is {column[place]}. Fill it, or drop that trial."
        )
    if arrays.matlab and column.dtype.kind == "f" and not (column % 1).any():
        return column.astype(np.int64)  # MATLAB stores the class 1 as 1.0
    if column.dtype.kind == "S":
        return np.char.decode(column, "utf-8", "backslashreplace")
    return column


def _guess_axes(arrays: Arrays, name: str, values: np.ndarray, counts: set[int]) -> tuple[str, ...]:
    """The order of the axes, unless there is a doubt about it."""
    first, middle, last = values.shape
    field = name.rpartition(".")[2].lower()
    subject = f"{name!r} in {arrays.source} is {values.shape}"
    if first == middle == last and field != "epochs":
        come_last = _asymmetry(values) < _asymmetry(values.T)
    elif counts:
        come_last = first not in counts and last in counts
    else:
        come_last = first == middle and field != "epochs"
    rows, columns = (first, middle) if come_last else (middle, last)
    if field in _MATRIX_NAMES or (rows == columns and field != "epochs"):
        one = values[..., :1] if come_last else values[:1].T
        if field not in _MATRIX_NAMES and _asymmetry(one) > 0.1:  # less is a fault of a matrix
            raise ValueError(
                f"{subject}, and its squares are not symmetric. If they are epochs, give the "
                "axes, as in --axes trials,channels,times."
            )
        return _MATRIX_AXES[::-1] if come_last else _MATRIX_AXES

    # MATLAB users stack along the last axis, and an epoch is nearly always longer than it is wide.
    ahead = ("times", "channels") if first > middle else ("channels", "times")
    if_last = f"If the trials come last, add --axes {','.join(ahead)},trials"
    hinted = last in _label_lengths(arrays) - {first} or (arrays.matlab and middle > last)
    # With as many times as trials, the smoother axis is time.
    tied = bool(counts) and first == last and field != "epochs" and not _smooth_in_time(values)
    if tied or (hinted and not counts):
        raise ValueError(
            f"{subject}, and could have its trials first or last. {if_last}, "
            "or else --axes trials,channels,times."
        )
    axes = ("channels", "times", "trials") if come_last else _EPOCH_AXES
    swapped = ("times", "channels", "trials") if come_last else ("trials", "times", "channels")
    epochs = np.moveaxis(values, -1, 0) if come_last else values
    miscounted = bool(counts - {len(epochs)})  # which is for the caller to say
    if rows <= columns or miscounted or _remark(arrays, ["ch_names"], rows, "U"):
        return axes
    # An array that is called "epochs" is taken at its word, unless it is very lopsided.
    named = field == "epochs" and rows <= 4 * columns and not _smooth_in_time(epochs.mT)
    if named or _smooth_in_time(epochs):
        return axes
    raise ValueError(
        f"{subject}, which reads as {rows:,} channels of only {columns:,} times. "
        f"If the axes are the other way round, add --axes {','.join(swapped)}. "
        + ("" if counts else f"{if_last}. ")
        + f"If they are right, say so with --axes {','.join(axes)}."
    )


@np.errstate(all="ignore")
def _smooth_in_time(epochs: np.ndarray) -> bool:
    """Whether neighbours along the last axis are clearly more alike than along the others."""
    some = epochs[:8] * 1.0
    first, middle, last = (
        abs(np.diff(some, axis=k)).sum() / np.diff(some, axis=k).size for k in range(3)
    )
    return bool(last < 0.7 * min(first, middle))


def _label_lengths(arrays: Arrays) -> set[int]:
    """The sizes of arrays with names such as y_train, which hint at the number of trials."""
    return {
        int(np.prod(shape))
        for name, shape in arrays.shapes.items()
        if set(re.split(r"[\W_]", name.lower())) & set(_LABEL_NAMES)
    }


def _asymmetry(squares: np.ndarray) -> float:
    """From 0 to 2, between the first two axes. It is 0 for Hermitian matrices too."""
    values = np.nan_to_num(squares * 1.0, posinf=0.0, neginf=0.0).real
    return float(abs(values - values.swapaxes(0, 1)).sum() / (abs(values).sum() or 1))
