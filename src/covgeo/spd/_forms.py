"""Hermitian matrices, as an adapter at the boundary: metrics only ever see real matrices.

A call with a complex argument works on the `real_form` of all its matrices. That has each
eigenvalue twice, so squared distances double, and everything else carries over as it is.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from covgeo._arrays.checks import Source, symmetric
from covgeo._arrays.coercion import Array, in_double, is_complex
from covgeo._arrays.hermitian import complex_form, real_form
from covgeo._linalg.factor import Points, factor
from covgeo.spd.metrics._divergence import Divergence
from covgeo.spd.metrics._registry import is_built_in


@dataclass
class HermitianPoints:
    """Complex matrices `(..., n, n)` that are known to be positive definite."""

    real: Points  # of order 2n

    def __len__(self) -> int:
        return len(self.real)

    def __sizeof__(self) -> int:
        return self.real.__sizeof__()

    def __getitem__(self, index: Any) -> "HermitianPoints":
        return HermitianPoints(self.real[index])

    @property
    def order(self) -> int:
        return self.real.order // 2

    @property
    def matrices(self) -> Array:
        return complex_form(self.real.matrices)

    @property
    def cholesky(self) -> Array:
        """L, with L Lᴴ the matrix."""
        return complex_form(self.real.cholesky)

    def raw(self) -> "HermitianPoints":
        return HermitianPoints(self.real.raw())

    def owned(self) -> "HermitianPoints":
        return self  # the real form is never the caller's array


AnyPoints = Points | HermitianPoints


def real_points(X: AnyPoints) -> Points:
    return X.real if isinstance(X, HermitianPoints) else X


class Form(NamedTuple):
    """The way from the caller's matrices to those that a metric sees, and back."""

    hermitian: bool = False
    gain: float = 1.0  # of a distance, in the real form

    def read(self, values: Array, source: Source) -> tuple[Array, Source]:
        """Real float64 matrices, from what `as_square` gives."""
        if not self.hermitian:
            return in_double(values), source
        return real_form(in_double(values)), source._replace(hermitian=True)

    def factor(self, values: Array, source: Source) -> Points:
        return factor(*self.read(values, source))

    def vectors(self, values: Array, source: Source, base: Array | None = None) -> Array:
        return symmetric(*self.read(values, source), base)

    def points(self, X: AnyPoints) -> Points:
        """Points that are validated already, of which real ones may meet complex ones."""
        if self.hermitian and isinstance(X, Points):
            return factor(real_form(X.matrices))
        return real_points(X)

    def matrices(self, result: Array) -> Array:
        return complex_form(result) if self.hermitian else result

    def distances(self, result: Array) -> Array:
        return result / self.gain if self.hermitian else result


_REAL = Form()


def form_of(metric: Divergence | None, *operands: Array | AnyPoints) -> Form:
    """The form for a call on these arrays or points, under a metric if it has one."""
    if not any(map(_is_hermitian, operands)):
        return _REAL
    if metric is None:
        return Form(hermitian=True)
    if not is_built_in(metric):  # its distance need not be a sum over eigenvalues or entries
        raise ValueError(
            f"Complex matrices need a built-in metric, and {metric!r} is defined on real ones. "
            "Use a metric such as 'airm', or pass the real part."
        )
    return Form(hermitian=True, gain=2 ** (1 / metric._power))


def _is_hermitian(operand: Array | AnyPoints) -> bool:
    kind = type(operand)
    return kind is not Points and (kind is HermitianPoints or is_complex(operand))
