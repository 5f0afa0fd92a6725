"""Covariance matrices of multichannel signals."""

import operator
from typing import Any, NamedTuple

import numpy as np

from covgeo._arrays.checks import diagonal, representable, symmetrized
from covgeo._arrays.coercion import (
    Array,
    ArrayLike,
    ArrayOrTensor,
    anywhere,
    in_double,
    is_tensor,
    keeps_tensors,
    like,
    namespace,
    precision,
    raw,
)
from covgeo._arrays.memory import check_fits
from covgeo._arrays.samples import TILE
from covgeo._linalg.gradient import refuse_gradient
from covgeo._runtime.pool import spans
from covgeo._runtime.tiles import in_tiles
from covgeo.covariance._epochs import (
    as_epochs,
    check_signals,
    refuse_non_finite,
    sensor_kinds,
)
from covgeo.covariance._rounding import bound_where_in_doubt, clears, lost_part, rounding_bound
from covgeo.covariance._shrinkage import (
    ESTIMATED,
    kind_levels,
    ledoit_wolf_amount,
    oas_amount,
    toward_diagonal,
    toward_identity,
    unit_free_amount,
)

_ESTIMATORS = ("sample", "unbiased", *ESTIMATED)
JUDGED_TILE = 2 * TILE  # judging the rounding has a fixed cost for each tile
_FEW_CHANNELS = 32  # up to here, BLAS multiplies two arrays faster than one by its transpose
_PYRIEMANN_NAMES = {"scm": "sample", "cov": "unbiased", "lwf": "ledoit_wolf"}


class _Estimation(NamedTuple):
    estimator: str
    shrinkage: float
    target: str
    kinds: np.ndarray | None = None  # of sensor, for each channel


@keeps_tensors
def covariances(
    epochs: ArrayLike,
    estimator: str = "sample",
    *,
    shrinkage: float = 0.0,
    target: str = "identity",
    window: int | None = None,
    step: int | None = None,
) -> ArrayOrTensor:
    """The covariance matrices of epochs.

    Parameters
    ----------
    epochs : array or tensor of shape (..., channels, times), mne.Epochs, or list
        Real or complex signals. Of MNE objects, the good data channels are used. A list may hold
        `Epochs`, or recordings `(channels, times)` of unequal length.
    estimator : {"sample", "unbiased", "ledoit_wolf", "oas"}, default="sample"
        The scatter about the mean divided by the number of times, or by one less, or the first of
        these shrunk by an estimated amount. pyRiemann's "scm", "cov" and "lwf" are the first three.
    shrinkage : float, default=0.0
        A fixed amount of shrinkage, from 0 to 1.
    target : {"identity", "diagonal"}, default="identity"
        What all shrinkage moves toward: (tr C / channels) I, as in scikit-learn, or diag C. With
        the identity, each kind of sensor, such as MEG beside EEG, has a mean variance of its own.
    window : int, optional
        Give a matrix for each stretch of this many samples.
    step : int, optional
        The samples from one window's start to the next. The default is `window`.

    Returns
    -------
    array or tensor of shape (..., channels, channels)
        With `window`, the shape is `(..., windows, channels, channels)`, and recordings of unequal
        length give a list of `(windows, channels, channels)`.

    Notes
    -----
    For a centred epoch X, C = X Xᴴ / times. Shrinkage by a toward T gives (1 - a) C + a T.

    A direction that holds only the rounding of the samples, as after average referencing in
    float32, gets no variance. Later steps then report the lost rank.

    References
    ----------
    Ledoit and Wolf (2004), A well-conditioned estimator for large-dimensional covariance matrices.
    https://doi.org/10.1016/S0047-259X(03)00096-4

    Chen, Wiesel, Eldar and Hero (2010), Shrinkage algorithms for MMSE covariance estimation.
    https://doi.org/10.1109/TSP.2010.2053029

    Examples
    --------
    >>> covariances([[[0, 2, 0, 2], [1, 1, 5, 5]]])
    array([[[1., 0.],
            [0., 4.]]])
    """
    check_settings(estimator, shrinkage, target)
    given = as_epochs(epochs, "epochs")
    window_starts(min(block.shape[-1] for block in given.blocks), window, step)
    check_signals(given, "epochs")
    kinds = sensor_kinds(given) if shrinks(estimator, shrinkage) else None
    settings: dict[str, Any] = {
        "shrinkage": shrinkage,
        "target": target,
        "window": window,
        "step": step,
    }
    return estimate(given.values, estimator, kinds=kinds, **settings)


def estimate(
    epochs: Array | list[Array],
    estimator: str = "sample",
    *,
    shrinkage: float = 0.0,
    target: str = "identity",
    window: int | None = None,
    step: int | None = None,
    kinds: np.ndarray | None = None,
    name: str = "epochs",
) -> Array:
    """`covariances` of what is known to be signals, with settings that were checked."""
    settings = _Estimation(
        _PYRIEMANN_NAMES.get(estimator, estimator), float(shrinkage), target, kinds
    )
    if not isinstance(epochs, list):
        return _of_block(epochs, settings, window, step, name)
    results = [_of_block(x, settings, window, step, f"{name}[{i}]") for i, x in enumerate(epochs)]
    return results if window else namespace(results[0]).stack(results)


def _of_block(
    epochs: Array, settings: _Estimation, window: int | None, step: int | None, name: str
) -> Array:
    *batch, channels, times = epochs.shape
    starts, length = window_starts(times, window, step), window or times
    shape = (*batch, *([] if window is None else [len(starts)]), channels, channels)
    check_fits(shape, "These covariances", "Use a longer step, or fewer epochs at a time.")
    stack = epochs.reshape(-1, channels, times)
    windows = sliding(stack, length) if window else stack

    @np.errstate(all="ignore")
    def work(part: slice) -> Array:
        if not window:
            return _of_tile(stack[part], settings)
        epoch, place = np.divmod(np.arange(part.start, part.stop), len(starts))
        return _of_tile(windows[like(epoch, stack), :, like(starts[place], stack)], settings)

    # Long epochs too must share the fixed cost of a tile.
    numbers = channels * max(length, channels)
    size = (2**24 if is_tensor(stack) else min(max(JUDGED_TILE, 16 * numbers), 4 * TILE)) // numbers
    result = in_tiles(work, spans(len(stack) * len(starts), size), stack).reshape(shape)
    if anywhere(~namespace(result).isfinite(diagonal(result))):
        refuse_non_finite(epochs, name)
    return representable(result, epochs, exact_zeros=True)


def check_settings(estimator: str, shrinkage: float, target: str) -> None:
    refuse_gradient("The amount of shrinkage", shrinkage=shrinkage)
    if _PYRIEMANN_NAMES.get(estimator, estimator) not in _ESTIMATORS:
        raise ValueError(f"Unknown estimator {estimator!r}. Use {', '.join(_ESTIMATORS)}.")
    if isinstance(shrinkage, str) or not 0 <= shrinkage <= 1:
        raise ValueError(
            f"shrinkage must be from 0 to 1, not {shrinkage!r}. "
            "To have it chosen, use estimator='oas' or 'ledoit_wolf'."
        )
    if target not in ("identity", "diagonal"):
        raise ValueError(f"target must be 'identity' or 'diagonal', not {target!r}.")


def shrinks(estimator: str, shrinkage: float = 0.0) -> bool:
    return bool(shrinkage) or _PYRIEMANN_NAMES.get(estimator, estimator) in ESTIMATED


def window_starts(times: int, window: int | None, step: int | None) -> np.ndarray:
    if window is None:
        if step is not None:
            raise ValueError("step needs a window.")
        return np.zeros(1, int)
    if not 2 <= operator.index(window) <= times:
        raise ValueError(f"window must be from 2 to the {times} times of an epoch, not {window}.")
    if step is not None and operator.index(step) < 1:
        raise ValueError(f"step must be at least 1, not {step}.")
    return np.arange(0, times - window + 1, step or window)


def sliding(stack: Array, length: int) -> Array:
    """A view `(N, channels, starts, length)`."""
    if is_tensor(stack):
        return stack.unfold(-1, length, 1)
    return np.lib.stride_tricks.sliding_window_view(stack, length, axis=-1)


def evoked_covariances(
    evokeds: np.ndarray, filters: np.ndarray, epochs: np.ndarray, estimator: str
) -> np.ndarray:
    """The covariances of the rows of [`evokeds`; `filters @ epoch`], for each finite epoch."""
    count, channels, times = epochs.shape
    settings = _Estimation(_PYRIEMANN_NAMES.get(estimator, estimator), 0.0, "identity")
    above, rows = _centred(evokeds), len(evokeds) + len(filters)
    check_fits((count, rows, rows), "These covariances", "Use fewer epochs at a time.")

    @np.errstate(all="ignore")
    def work(part: slice) -> np.ndarray:
        signals = in_double(epochs[part])
        covariance = _covariance(centred := _centred(signals))
        bound = bound_where_in_doubt(signals, covariance, precision(epochs))
        centred = _without_rounding(centred, covariance, bound)
        stacked = np.empty((len(centred), rows, times))
        stacked[:, : len(above)] = above
        np.matmul(filters, centred, out=stacked[:, len(above) :])
        return _shrunk(_covariance(stacked), stacked, settings)

    parts = spans(count, JUDGED_TILE // max(channels * times, rows * times, rows**2))
    return representable(in_tiles(work, parts, epochs), epochs, exact_zeros=True)


def moments(samples: Array, epsilon: float, count: int) -> tuple[Array, Array, Array | None]:
    """The centred samples, their covariance, and the raw `rounding_bound` that goes with it."""
    signals = in_double(samples)
    covariance = _covariance(centred := _centred(signals))
    variances = diagonal(raw(covariance, mapped=True)).real
    return centred, covariance, rounding_bound(raw(signals, mapped=True), variances, epsilon, count)


def mean_and_covariance(signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centred = _centred(signals)
    return signals[..., 0] - centred[..., 0], _covariance(centred)


def mixture(
    counts: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of several sets of samples together."""
    shares = counts / counts.sum()
    mean = means[0] + shares @ (means - means[0])
    between = (means - mean).T * shares @ (means - mean)
    return mean, symmetrized(np.tensordot(shares, covariances, 1) + between)


def _centred(signals: Array) -> Array:
    # Measured from its first sample, a flat channel has a variance of exactly zero.
    shifted = signals - signals[..., :1]
    # On short rows, a product sums several times as fast as NumPy's `mean`.
    xp, times = namespace(shifted), shifted.shape[-1]
    shifted -= shifted @ xp.ones((times, 1), dtype=shifted.dtype, device=shifted.device) / times
    return shifted


def _covariance(centred: Array) -> Array:
    other = centred.conj()
    if centred.shape[-2] <= _FEW_CHANNELS and other is centred and not is_tensor(other):
        other = other.copy()
    return symmetrized(centred @ other.mT) / centred.shape[-1]


def cleaned(samples: Array) -> Array:
    """The centred samples, without the directions that hold only their rounding."""
    return _without_rounding(*moments(samples, precision(samples), samples.shape[-1]))


def _without_rounding(centred: Array, covariance: Array, bound: Array | None) -> Array:
    if (lost := lost_part(raw(covariance, mapped=True), bound)) is None:
        return centred
    # What is taken away is a constant, so that gradients are still those of the plain formula.
    return centred - like(lost @ raw(centred), centred)


def _of_tile(samples: Array, settings: _Estimation) -> Array:
    centred, covariance, bound = moments(samples, precision(samples), samples.shape[-1])
    result = _shrunk(covariance, centred, settings)
    if bound is None or clears(raw(result, mapped=True), bound):
        return result
    centred = _without_rounding(centred, covariance, bound)
    return _shrunk(_covariance(centred), centred, settings)


def _shrunk(covariance: Array, centred: Array, settings: _Estimation) -> Array:
    (estimator, shrinkage, target, kinds), times = settings, centred.shape[-1]
    if target == "identity" and kinds is not None and np.ptp(kinds):
        # One variance for all would drown teslas in volts, so each kind gets a mean variance of 1.
        levels = kind_levels(diagonal(covariance).real, kinds)
        scales = (levels + (levels == 0))[..., None] ** 0.5
        outer = scales * scales.mT
        return outer * _shrunk(covariance / outer, centred / scales, settings._replace(kinds=None))
    shrink = toward_identity if target == "identity" else toward_diagonal
    if estimator == "unbiased":
        covariance = covariance * (times / (times - 1))
    elif estimator in ESTIMATED and target == "diagonal":
        covariance = shrink(covariance, unit_free_amount(estimator, covariance, times, centred.mT))
    elif estimator == "oas":
        covariance = shrink(covariance, oas_amount(covariance, times))
    elif estimator == "ledoit_wolf":
        covariance = shrink(covariance, ledoit_wolf_amount(centred.mT, covariance))
    return shrink(covariance, shrinkage) if shrinkage else covariance
