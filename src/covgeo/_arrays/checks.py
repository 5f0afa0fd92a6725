"""Telling which input is invalid, why, and what to do about it."""

import math
from numbers import Integral
from typing import NamedTuple, NoReturn

import numpy as np

from covgeo._arrays.coercion import (
    EPSILON,
    Array,
    ArrayLike,
    as_float64,
    as_numbers,
    as_real,
    in_double,
    is_complex,
    is_tensor,
    namespace,
    precision,
    raw,
    to_numpy,
)
from covgeo._arrays.hermitian import adjoint, complex_form
from covgeo._errors import NotPositiveDefiniteError, spelled

LARGEST_VARIANCE = 1e304  # and its reciprocal the least: beyond them, float64 drops digits


class Source(NamedTuple):
    """Where a stack of matrices came from: what an error needs to name one of them."""

    name: str
    shape: tuple[int, ...]  # the batch axes, as the caller gave them
    precision: float = EPSILON
    advice: str = ""  # replaces the usual advice, for matrices that covgeo computed
    first: int = 0  # the place of this stack in a longer one
    hermitian: bool = False  # the stack is the `real_form` of the caller's matrices
    narrowed: bool = False  # computed in float64, and rounded to `precision` only once

    @property
    def asymmetry(self) -> float:
        """The relative difference between the triangles that still counts as rounding."""
        return math.sqrt(self.precision)

    def singular_below(self, n: int) -> float:
        """The least eigenvalue that rounding could give a singular correlation matrix.

        Average-referenced EEG of 22 channels reaches 14 ε in float64 and 2 ε in float32, and
        this is 200 ε and 19 ε. The worst real recording that we know has 130 float32 ε.
        """
        spare = self.precision < 1e-4 and not self.narrowed  # half floats have no digits to spare
        margin = 4 * math.sqrt(n) if spare else 1
        return margin * self.precision + 8 * n * EPSILON

    def refuse(self, places: Array, problem: str, advice: str) -> NoReturn:
        found = to_numpy(places) + self.first
        indices, subject = found.tolist(), self.name
        if len(self.shape) == 1:
            subject += f"[{indices[0]}]"
        elif self.shape:
            indices = list(map(tuple, np.stack(np.unravel_index(found, self.shape), 1).tolist()))
            subject += str(list(indices[0]))
        subject += f" and {len(indices) - 1} more are" if len(indices) > 1 else " is"
        raise NotPositiveDefiniteError(f"{subject} {problem}. {self.advice or advice}", indices)


def as_square(values: ArrayLike, name: str) -> tuple[Array, Source]:
    """Real or complex square matrices `(..., n, n)`, in the dtype that they have."""
    values = as_numbers(values, name)
    shape = tuple(values.shape)
    if len(shape) < 2 or shape[-1] != shape[-2] or not shape[-1]:
        hint = " For epochs, take covariances(epochs) first." if len(shape) == 3 else ""
        raise ValueError(f"{name} must be square matrices (..., n, n), not {shape}.{hint}")
    return values, Source(name, shape[:-2], precision(values))


def as_matrices(values: ArrayLike, name: str) -> tuple[Array, Source]:
    """Real square matrices `(..., n, n)` in float64."""
    matrices, source = as_square(as_real(values, name), name)
    return in_double(matrices), source


def as_stack(matrices: Array) -> Array:
    """The raw matrices with their batch axes flattened into one."""
    n = matrices.shape[-1]
    return raw(matrices).reshape(-1, n, n)


def diagonal(matrices: Array) -> Array:
    return matrices.diagonal(0, -2, -1)


def symmetrized(matrices: Array) -> Array:
    half = 0.5 * matrices
    return half + adjoint(half)


def as_symmetric(values: ArrayLike, name: str) -> Array:
    """Finite symmetric matrices of any sign, such as tangent vectors."""
    return symmetric(*as_matrices(values, name))


def symmetric(matrices: Array, source: Source, base: Array | None = None) -> Array:
    """`as_symmetric`, for float64 matrices.

    A step from a `base` may be a small sum of terms as large as the base, and carry their rounding.
    Its asymmetry is then judged against the base too, as that of the point it leads to would be.
    """
    values = raw(matrices, mapped=True)
    if values.ndim > matrices.ndim:
        source = source._replace(shape=tuple(values.shape[:-2]))
    xp, stack = namespace(values), _as_given(as_stack(values), source)
    places = xp.arange(len(stack), device=stack.device)
    _check_finite(stack, places, source)
    scales = xp.max(abs(stack), axis=(1, 2), keepdims=True)
    if base is not None and 0 not in base.shape:
        deviations = _deviations(raw(base, mapped=True), (*values.shape[:-2], stack.shape[-1]))
        scales = xp.maximum(scales, deviations[:, :, None] * deviations[:, None, :])
    _check_symmetric(stack, scales, places, source)
    return symmetrized(matrices)


def _deviations(bases: Array, shape: tuple[int, ...]) -> Array:
    """A row for each step, of `shape` in all. A step taken from several bases gets the least."""
    xp, deviations = namespace(bases), abs(diagonal(bases)) ** 0.5
    for axis in range(-deviations.ndim, -1):
        if -axis > len(shape) or deviations.shape[axis] not in (1, shape[axis]):
            deviations = xp.min(deviations, axis=axis, keepdims=True)
    deviations = deviations.reshape(deviations.shape[-len(shape) :])
    return xp.broadcast_to(deviations, shape).reshape(-1, shape[-1])


@np.errstate(invalid="ignore")
def _as_given(stack: Array, source: Source) -> Array:
    """Errors speak of the caller's own matrices."""
    return complex_form(stack) if source.hermitian else stack


def check_definite(stack: Array, doubtful: Array, source: Source) -> None:
    """Examine the matrices that a quick test could not clear, and refuse any that is invalid."""
    xp, n = namespace(stack), stack.shape[-1]
    (places,), stack = xp.nonzero(doubtful), _as_given(stack[doubtful], source)
    _check_finite(stack, places, source)
    variances = abs(diagonal(stack))
    beyond = (variances > LARGEST_VARIANCE) | ((variances > 0) & (variances < 1 / LARGEST_VARIANCE))
    if beyond.any():
        problem = "outside the range of variances that float64 can serve, 1e-304 to 1e304"
        source.refuse(places[xp.any(beyond, axis=1)], problem, "Change the units.")
    deviations = xp.sqrt(xp.where(variances > 0, variances, 1.0))
    scales = deviations[:, :, None] * deviations[:, None, :]
    _check_symmetric(stack, scales, places, source)
    stack = symmetrized(stack)
    # An entry beyond its scale makes the matrix indefinite already, and must not overflow here.
    values = xp.linalg.eigvalsh(stack / xp.maximum(scales, 1e-100 * abs(stack)))
    floor = source.singular_below(n)
    invalid = values[:, 0] <= floor
    if invalid.any():
        first = to_numpy(diagonal(stack[invalid][0])).real, to_numpy(values[invalid][0])
        shared = len(stack) == len(doubtful) and _lost_by_all(stack, first[1], floor)
        why = _explain(*first, floor, computed=bool(source.advice), shared=shared)
        advice = f"Try {spelled('regularize', f'regularize({source.name})')}."
        project = not source.hermitian and spelled("project", "Covariances(project=True)")
        if "rank" in why and project and shared:
            advice += f" If every epoch has lost the same directions, {project} is exact."
        elif "rank" in why and project:
            advice += " From epochs, take Covariances('oas')."
        source.refuse(places[invalid], f"not positive definite ({why})", advice)


@np.errstate(all="ignore")
def _lost_by_all(stack: Array, eigenvalues: np.ndarray, floor: float) -> bool:
    """Whether the mean matrix has as many empty directions as the one with these eigenvalues."""
    total = to_numpy((stack / len(stack)).sum(0))
    deviations = np.sqrt(abs(total.diagonal()))
    correlations = np.nan_to_num(total / deviations / deviations[:, None], posinf=0, neginf=0)
    lost, weakest = (eigenvalues <= floor).sum(), eigenvalues[eigenvalues > floor].min(initial=1)
    return bool(np.linalg.eigvalsh(correlations)[lost - 1] < weakest / 20)


def _explain(
    variances: np.ndarray, eigenvalues: np.ndarray, floor: float, computed: bool, shared: bool
) -> str:
    n, rank = len(variances), int((eigenvalues > floor).sum())
    if variances.min() <= 0:
        return f"diagonal entry {variances.argmin()} is {variances.min():.3g}"
    if eigenvalues[0] < -floor:
        return f"eigenvalue {eigenvalues[0]:.3g} after scaling to a unit diagonal"
    if computed:
        return f"rank {rank} of {n}, to rounding"
    if not shared:
        return f"rank {rank} of {n}, as with too few samples, or runs that were cleaned apart"
    cause = "after average referencing" if rank == n - 1 else "with too few samples or after ICA"
    return f"rank {rank} of {n}, as {cause}"


def _check_finite(stack: Array, places: Array, source: Source) -> None:
    xp = namespace(stack)
    invalid = ~xp.all(xp.isfinite(stack), axis=(1, 2))
    if invalid.any():
        i, j = np.argwhere(~np.isfinite(first := to_numpy(stack[invalid][0])))[0]
        # The other part of a complex infinity can be NaN.
        problem = f"not finite ({'infinity' if np.isinf(first[i, j]) else 'NaN'} at [{i}, {j}])"
        source.refuse(places[invalid], problem, "Remove or repair the samples behind it.")


def _check_symmetric(stack: Array, scales: Array, places: Array, source: Source) -> None:
    excess = abs(0.5 * stack - 0.5 * adjoint(stack)) > 0.5 * source.asymmetry * scales
    invalid = namespace(stack).any(excess, axis=(1, 2))
    if invalid.any():
        i, j = np.argwhere(to_numpy(excess[invalid][0]))[0]
        first, name = to_numpy(stack[invalid][0]), source.name
        kind, turned = ("Hermitian", "mT.conj()") if source.hermitian else ("symmetric", "mT")
        other = "which is not real" if i == j else f"[{j}, {i}] is {first[j, i]:.9g}"
        problem = f"not {kind} ([{i}, {j}] is {first[i, j]:.9g}, {other})"
        advice = f"If that is noise, pass ({name} + {name}.{turned}) / 2."
        source.refuse(places[invalid], problem, advice)


def greatest(values: Array) -> float:
    """The greatest of raw values, NaN if any is, and 0 if there are none."""
    if not (count := math.prod(values.shape)):
        return 0.0
    return values.item() if count == 1 else float(values.max())  # a reduction is slow to start


def least(values: Array) -> float:
    """As `greatest`."""
    return greatest(values) if math.prod(values.shape) < 2 else float(values.min())


def finite(result: Array, what: str) -> Array:
    """The last guard: finite input never gives infinity or NaN."""
    values = raw(result, mapped=True)
    values = abs(values) if is_complex(values) else values
    if not -math.inf < least(values) <= greatest(values) < math.inf:
        raise ValueError(f"{what} is beyond the range of float64. Change the units.")
    return result


def representable(result: Array, given: Array, exact_zeros: bool = False) -> Array:
    """Positive definite matrices that neither overflow nor, in the dtype of `given`, underflow."""
    narrow = is_tensor(given) and (given.is_floating_point() or given.is_complex())
    limits = namespace(given).finfo(given.dtype) if narrow else np.finfo(float)
    variances = diagonal(raw(finite(result, "The result"), mapped=True)).real
    lost = variances < limits.smallest_normal
    if (lost & (variances != 0) if exact_zeros else lost).any():
        raise ValueError(f"The result is under the range of {limits.dtype}. Change the units.")
    return result


def as_finite(values: ArrayLike, name: str) -> Array:
    values = as_float64(values, name)
    finite = raw(namespace(values).isfinite(values), mapped=True)
    if not finite.all():
        raise ValueError(
            f"{first_flagged(name, ~finite)} is NaN or infinite. Fill or remove it first."
        )
    return values


def first_flagged(name: str, flags: Array) -> str:
    index = np.argwhere(to_numpy(flags))[0].tolist()
    return f"{name}{index}" if index else name


def check_count(count: object, name: str, least: int = 1) -> None:
    """scikit-learn's check, but a fraction is a ValueError too, which programs rely on."""
    from sklearn.utils import check_scalar

    try:
        check_scalar(count, name, Integral, min_val=least)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be a whole number of at least {least}, not {count!r}."
        ) from None
