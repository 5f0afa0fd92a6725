"""Numbers that float64 cannot hold: huge integers, and extended precision."""

from typing import Any

import numpy as np

from covgeo._errors import warn

_EXACT = 2**53  # float64 has every integer up to here
_NOTICEABLE = 1e-6  # rounding, as a share of the differences between the values


def rounds_integers(values: Any, name: str) -> bool:
    """Whether float64 would change an integer of a raw array. If so, that is a warning."""
    if values.dtype == object:
        huge = [int(each) for each in values.flat if isinstance(each, int | np.integer)]
        if all(int(float(each)) == each for each in huge):
            return False
        values = np.array(values.tolist(), object)  # which may be a list of matrices
    elif (
        "int64" not in str(values.dtype)
        or 0 in values.shape
        or max(-int(values.min()), int(values.max())) <= _EXACT
    ):
        return False
    values = values if isinstance(values, np.ndarray) else np.asarray(values.tolist())
    with np.errstate(invalid="ignore"):  # the greatest integers round up, out of their range
        changed = (doubles := values.astype(np.float64)).astype(values.dtype) != values
    if changed.any():
        _refuse_lost_differences(values, changed * np.spacing(abs(doubles)), name)
        warn(f"{name} holds integers beyond 2**53, and float64 drops their last digits.")
    return bool(changed.any())


@np.errstate(all="ignore")
def from_extended(values: np.ndarray, name: str) -> np.ndarray:
    """`longdouble` numbers as doubles, unless they are out of range or their differences go."""
    doubles = values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)
    sizes, limits = abs(values), np.finfo(np.float64)
    if (np.isfinite(sizes) & (sizes > limits.max)).any() or (
        (sizes > 0) & (sizes < limits.smallest_normal)
    ).any():
        raise ValueError(f"{name} is beyond the range of float64. Change the units.")
    _refuse_lost_differences(values, abs(doubles - values), name)
    return doubles


def _refuse_lost_differences(values: np.ndarray, errors: np.ndarray, name: str) -> None:
    for axis in range(values.ndim if values.size else 0):
        first = values.take([0], axis)  # the greater goes first, for unsigned integers
        spread = abs(np.maximum(values, first) - np.minimum(values, first)).max(axis, keepdims=True)
        if ((spread > 0) & (errors > _NOTICEABLE * spread)).any():
            raise ValueError(
                f"{name} is computed in float64, which drops the digits in which its values "
                "differ. Subtract an offset first, or convert them to float64 yourself."
            )
