"""Epochs as users hold them: arrays, tensors, MNE objects, and lists of unequal length."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from covgeo._arrays.coercion import (
    Array,
    ArrayLike,
    as_float64,
    as_numbers,
    in_double,
    namespace,
    precision,
    raw,
    to_numpy,
)
from covgeo._arrays.samples import first_non_finite
from covgeo.covariance._rounding import as_recorded
from covgeo.covariance._sensors import good_channels, kinds_by_size

_SAME_UNIT = dict.fromkeys(["seeg", "ecog", "dbs"], "eeg") | {"hbr": "hbo"}


class Epochs(NamedTuple):
    """Signals in the dtype that they came in, with what their container knew about them."""

    values: Any  # (..., channels, times), or a list of (channels, times) if the lengths differ
    names: list[str] | None = None
    sfreq: float | None = None
    tmin: float | None = None
    kinds: Sequence[str] = ()  # MNE's type of each channel, if it came from there
    known_axes: bool = False  # so that many channels of few times raise no doubt

    @property
    def unequal(self) -> bool:
        return isinstance(self.values, list)

    @property
    def blocks(self) -> list[Array]:
        """The values as arrays `(..., channels, times)`: one, unless the lengths differ."""
        return self.values if self.unequal else [self.values]

    @property
    def channels(self) -> int:
        return self.blocks[0].shape[-2]

    def map(self, function: Callable[[Array], Array]) -> Any:
        """The result for the one array, or a list of the results for each recording."""
        return list(map(function, self.values)) if self.unequal else function(self.values)


def as_epochs(values: Array, name: str, names: Sequence[str] | None = None) -> Epochs:
    """Checked epochs. Where they name their channels, `names` are taken, in that order."""
    if isinstance(values, Epochs):
        return values
    parts = [values] if _is_mne(values) else _items(values)
    if parts and all(map(_is_mne, parts)):
        epochs = _from_mne(parts, name, names)
    elif parts and all(map(_has_named_rows, parts)):
        names = list(parts[0].index if names is None else names)
        tables = [part.iloc[_places(names, list(part.index), name)] for part in parts]
        epochs = Epochs(_joined([as_numbers(table, name) for table in tables], name), names)
    elif len({getattr(part, "shape", ()) for part in parts}) > 1:
        epochs = Epochs(_joined([as_numbers(part, name) for part in parts], name))
    elif present := getattr(values, "ch_names", None):  # from an earlier step, under `set_output`
        names = list(present if names is None else names)
        epochs = Epochs(as_numbers(values, name)[..., _places(names, present, name), :], names)
    else:
        epochs = Epochs(as_numbers(values, name))
    for block in epochs.blocks:
        if block.ndim < 2 or block.shape[-1] < 2 or not math.prod(block.shape):
            raise ValueError(
                f"{name} must be (N, channels, times), not empty and with at least two times, "
                f"not {tuple(block.shape)}."
            )
    return epochs._replace(values=epochs.map(as_recorded)) if epochs.kinds else epochs


def check_signals(epochs: Epochs, name: str) -> None:
    """Refuse matrices that were passed as epochs, and axes that are swapped."""
    block = max(epochs.blocks, key=lambda each: each.shape[-1])
    channels, times = block.shape[-2:]
    if channels < times or epochs.sfreq is not None:
        return
    some = block[(0,) * (block.ndim - 3)][:8] if block.ndim > 2 else block
    if channels == times and _symmetric(some):
        raise ValueError(
            f"{name} holds symmetric {channels}×{channels} matrices, which look like covariances "
            "and not like signals (channels, times). Pass them straight to the next step, or "
            "shrink them with covgeo.estimators.Shrinkage."
        )
    if channels <= max(times, 15) or epochs.known_axes:
        return
    lopsided = channels > 64 or channels >= max(4 * times, 40)
    if _roughness(raw(in_double(some), mapped=True)) > (0.8 if lopsided else 1.5):
        swapped = f"[x.T for x in {name}]" if epochs.unequal else f"np.swapaxes({name}, -1, -2)"
        raise ValueError(
            f"{name} is read as {channels} channels of only {times} times, and its axes look "
            f"swapped. If they are (times, channels), pass {swapped}. If they are right, pass an "
            f"mne.EpochsArray, or use Covariances(block_size={channels})."
        )


@np.errstate(all="ignore")
def sensor_kinds(epochs: Epochs) -> np.ndarray:
    """A number for each channel, which is the same for channels in one unit."""
    if epochs.kinds:
        units = [_SAME_UNIT.get(kind, kind) for kind in epochs.kinds]
        return np.unique(units, return_inverse=True)[1]
    variances = []
    for block in _spread(epochs.blocks):
        some = _spread(raw(block, mapped=True).reshape(-1, *block.shape[-2:]))
        signals = in_double(some[..., :: 1 + some.shape[-1] // 256])
        variances.append(namespace(signals).var(signals - signals[..., :1], axis=-1))
    return kinds_by_size(namespace(signals).concat(variances))


def _spread(items: Any) -> Any:
    """A few of the items, from all over."""
    return items[:: 1 + len(items) // 8]


def check_rate(epochs: Epochs, sfreq: float, whose: str = "sfreq is") -> None:
    if not 0 < sfreq < math.inf:
        raise ValueError(f"sfreq must be a sampling rate in hertz, not {sfreq!r}.")
    if epochs.sfreq is not None and not math.isclose(epochs.sfreq, sfreq, rel_tol=1e-4):
        raise ValueError(
            f"The epochs are sampled at {epochs.sfreq:g} Hz, but {whose} {sfreq:g}. "
            "Use one rate, resampling them if need be."
        )


def as_bands(bands: ArrayLike, sfreq: float) -> np.ndarray:
    """Frequency bands `(bands, 2)`. One pair of edges is one band."""
    edges = np.atleast_2d(to_numpy(as_float64(bands, "bands")))
    if edges.shape[1:] != (2,) or not len(edges):
        raise ValueError(f"bands must be pairs of edges in hertz, as [(8, 12)], not {bands!r}.")
    for low, high in edges:
        if not 0 <= low < high <= sfreq / 2:
            raise ValueError(
                f"The band from {low:g} to {high:g} Hz must rise, and lie between 0 and half the "
                f"sampling rate, {sfreq / 2:g} Hz."
            )
    return edges


def refuse_non_finite(values: Array | list[Array], name: str) -> None:
    """Name the first sample that is NaN or infinite, if any is."""
    if isinstance(values, list):
        for place, each in enumerate(values):
            refuse_non_finite(each, f"{name}[{place}]")
    elif where := first_non_finite(values):
        what = "infinite" if values[where] == values[where] else "NaN"
        raise ValueError(f"{name}{list(where)} is {what}. Remove or repair that sample.")


def _items(values: Array) -> list[Any]:
    """The members of a list, or of an array or Series of objects such as MATLAB's cells."""
    boxed = getattr(values, "ndim", 0) == 1 and values.dtype == object
    return list(values) if boxed or isinstance(values, list | tuple) else []


def _is_mne(value: object) -> bool:
    mne = sys.modules.get("mne")
    return mne is not None and isinstance(value, mne.BaseEpochs | mne.io.BaseRaw | mne.Evoked)


def _has_named_rows(value: Any) -> bool:
    return hasattr(value, "columns") and all(
        isinstance(label, str) for label in getattr(value, "index", [0])
    )


def _from_mne(parts: list[Any], name: str, names: Sequence[str] | None) -> Epochs:
    """scikit-learn's cross-validation cuts `Epochs` into a list of single ones."""
    if not all(isinstance(part, sys.modules["mne"].BaseEpochs) for part in parts):
        raise ValueError(
            f"{name} is a raw recording or an average. Give single trials, as cut by mne.Epochs "
            "or mne.make_fixed_length_epochs."
        )
    if len(rates := {part.info["sfreq"] for part in parts}) > 1:
        raise ValueError(f"{name} mixes sampling rates of {sorted(rates)} Hz. Resample to one.")
    good = [good_channels(part.info) for part in parts]
    most = max(good, key=len)
    names = list(most if names is None else names)
    if not names:
        raise ValueError(f"{name} has no good data channels. Check its channel types and bads.")
    signals = []
    for part, present in zip(parts, good, strict=True):
        picks = [part.ch_names.index(present[place]) for place in _places(names, present, name)]
        signals.extend(part.get_data(picks, verbose="warning"))
    starts = {part.tmin for part in parts}
    tmin = float(starts.pop()) if len(starts) == 1 else math.nan
    types = dict(zip(parts[0].ch_names, parts[0].get_channel_types(), strict=True))
    kinds = [types[each] for each in names]
    return Epochs(_joined(signals, name), names, float(rates.pop()), tmin, kinds)


def _places(wanted: Sequence[str], present: list[str], name: str) -> list[int]:
    if missing := [str(each) for each in wanted if each not in present]:
        raise ValueError(
            f"Channels {missing} are missing or marked as bad in {name}. Interpolate them, "
            "or drop them from all epochs, including those for fitting."
        )
    return [present.index(each) for each in wanted]


def _joined(recordings: list[Array], name: str) -> Any:
    shapes = {tuple(each.shape) for each in recordings}
    if len(shapes) < 2:
        return np.array(recordings)
    if any(len(shape) != 2 for shape in shapes) or len({shape[0] for shape in shapes}) > 1:
        swapped = len({shape[1:] for shape in shapes}) == 1 and recordings[0].ndim == 2
        raise ValueError(
            f"Recordings in {name} may differ in length, but each must be (channels, times) with "
            f"the same channels, not {' and '.join(map(str, sorted(shapes)[:3]))}."
            + f" If they are (times, channels), pass [x.T for x in {name}]."
            * swapped
        )
    return recordings


@np.errstate(all="ignore")
def _symmetric(matrices: Array) -> bool:
    values = raw(in_double(matrices), mapped=True)
    skew = abs(values - values.conj().mT).max()
    return bool(skew < math.sqrt(precision(matrices)) * abs(values).max())


@np.errstate(all="ignore")
def _roughness(signals: Array) -> float:
    """Steps in time over steps between channels: below 1 for most signals, 1 for white noise."""
    along = abs(signals[..., 1:] - signals[..., :-1]).mean()
    across = abs(signals[..., 1:, :] - signals[..., :-1, :]).mean()
    return float(along / across) if across else 0.0
