"""Functions of one matrix at a time."""

import math

from covgeo._arrays.checks import as_square, diagonal, finite, representable
from covgeo._arrays.coercion import (
    Array,
    ArrayLike,
    ArrayOrTensor,
    anywhere,
    detached,
    identity,
    keeps_tensors,
    namespace,
)
from covgeo._linalg.gradient import is_tracked
from covgeo._linalg.scalar import EXP, LOG, SQRT, ScalarFunction, power
from covgeo._linalg.spectral import least_eigenvalue, spectral
from covgeo.spd._cone import definite
from covgeo.spd._forms import form_of

_TOO_WIDE = "Its eigenvalues are too far apart for the least to survive rounding."


def _apply(function: ScalarFunction, X: ArrayLike) -> Array:
    matrices, source = as_square(X, "X")
    form = form_of(None, matrices)
    if function.needs_positive:
        matrices, source = form.read(matrices, source)
        result = spectral(matrices, function, source)
    else:
        result = spectral(form.vectors(matrices, source, base=identity(matrices)), function)
    return form.matrices(result if function is LOG else representable(result, X))


@keeps_tensors
def logm(X: ArrayLike) -> ArrayOrTensor:
    """The matrix logarithm U log(Λ) Uᵀ, accurate for channels in mixed units too.

    Parameters
    ----------
    X : array or tensor of shape (..., n, n)
        Positive definite matrices U Λ Uᵀ, real symmetric or complex Hermitian.

    Returns
    -------
    array or tensor of shape (..., n, n)

    Examples
    --------
    >>> abs(logm([[1.0, 0.0], [0.0, math.e]])).round(12)
    array([[0., 0.],
           [0., 1.]])
    """
    return _apply(LOG, X)


@definite("expm", f"{_TOO_WIDE} Scale X down.")
@keeps_tensors
def expm(X: ArrayLike) -> ArrayOrTensor:
    """The matrix exponential U exp(Λ) Uᵀ.

    Parameters
    ----------
    X : array or tensor of shape (..., n, n)
        Symmetric or Hermitian matrices U Λ Uᵀ, of any sign.

    Returns
    -------
    array or tensor of shape (..., n, n)

    Raises
    ------
    NotPositiveDefiniteError
        If rounding would leave the result singular or indefinite.

    Examples
    --------
    >>> expm([[1.0]]).round(6)
    array([[2.718282]])
    """
    return _apply(EXP, X)


# The roots need no check of the result: scaled to a unit diagonal, their least eigenvalue is at
# least √(λ / n), where λ is that of X.
@keeps_tensors
def sqrtm(X: ArrayLike) -> ArrayOrTensor:
    """The positive definite square root U Λ^½ Uᵀ.

    Parameters
    ----------
    X : array or tensor of shape (..., n, n)
        Positive definite matrices U Λ Uᵀ, real symmetric or complex Hermitian.

    Returns
    -------
    array or tensor of shape (..., n, n)

    Examples
    --------
    >>> sqrtm([[5.0, 4.0], [4.0, 5.0]]).round(12)
    array([[2., 1.],
           [1., 2.]])
    """
    return _apply(SQRT, X)


@keeps_tensors
def invsqrtm(X: ArrayLike) -> ArrayOrTensor:
    """The inverse square root U Λ^-½ Uᵀ, which whitens X.

    Parameters
    ----------
    X : array or tensor of shape (..., n, n)
        Positive definite matrices U Λ Uᵀ, real symmetric or complex Hermitian.

    Returns
    -------
    array or tensor of shape (..., n, n)

    Examples
    --------
    >>> invsqrtm([[4.0]]).round(12)
    array([[0.5]])
    """
    return _apply(power(-0.5), X)


@definite("powm", f"{_TOO_WIDE} Use an exponent nearer to 0.")
@keeps_tensors
def powm(X: ArrayLike, exponent: float) -> ArrayOrTensor:
    """The matrix power U Λ^exponent Uᵀ.

    Parameters
    ----------
    X : array or tensor of shape (..., n, n)
        Positive definite matrices U Λ Uᵀ, real symmetric or complex Hermitian.
    exponent : float
        One real number. It has no gradient.

    Returns
    -------
    array or tensor of shape (..., n, n)

    Raises
    ------
    NotPositiveDefiniteError
        If X is not positive definite, or if rounding would leave the result singular or indefinite.

    Examples
    --------
    >>> powm([[2.0, 1.0], [1.0, 2.0]], 2).round(12)
    array([[5., 4.],
           [4., 5.]])
    """
    if is_tracked(exponent):
        raise ValueError("The exponent has no gradient here. Use expm(exponent * logm(X)).")
    if not math.isfinite(exponent):
        raise ValueError(f"The exponent must be finite, not {exponent}.")
    return _apply(power(float(exponent)), X)


@definite("regularize", "Rounding has undone what was added. Use a greater strength.")
@keeps_tensors
def regularize(X: ArrayLike, strength: float = 1e-4, *, shared: bool = False) -> ArrayOrTensor:
    """Make matrices positive definite: X + strength × diag(X).

    Parameters
    ----------
    X : array or tensor of shape (..., n, n)
        Symmetric or Hermitian matrices, which may be singular or indefinite.
    strength : float, default 1e-4
        The share of its own variance that each channel gains, so the units do not matter. A
        channel without variance gains that share of the average one.
    shared : bool, default False
        Whether all matrices gain the same amount, taken from the average of their diagonals.

    Returns
    -------
    array or tensor of shape (..., n, n)

    Raises
    ------
    NotPositiveDefiniteError
        If `strength` is too small to survive rounding.

    Notes
    -----
    A matrix that is indefinite by more than `strength` can mend, such as a noisy diffusion tensor,
    is first moved along the identity until its least eigenvalue is zero.

    Examples
    --------
    >>> regularize([[1.0, 10.0], [10.0, 100.0]], 0.01)
    array([[  1.01,  10.  ],
           [ 10.  , 101.  ]])
    """
    if not 0 < strength < math.inf:
        raise ValueError(f"strength must be a positive number, not {strength}.")
    matrices, source = as_square(X, "X")
    form = form_of(None, matrices)
    matrices = form.vectors(matrices, source)
    xp, eye = namespace(matrices), identity(matrices)
    deviations = xp.sqrt(_channel_scales(detached(matrices), shared))
    scaled = detached(matrices) / deviations[..., None] / deviations[..., None, :]
    indefinite = xp.linalg.eigvalsh(scaled)[..., 0] < -strength / 2
    if anywhere(indefinite):
        shift = xp.where(indefinite, xp.clip(-least_eigenvalue(matrices), 0.0, None), 0.0)
        matrices = matrices + (shift.max() if shared else shift[..., None, None]) * eye
    result = matrices + strength * _channel_scales(matrices, shared)[..., None] * eye
    return form.matrices(finite(result, "X"))


def _channel_scales(matrices: Array, shared: bool) -> Array:
    xp, variances = namespace(matrices), abs(diagonal(matrices))
    if anywhere(~variances.any()):
        raise ValueError("X has no variance at all, so there is no scale to be relative to.")
    if shared:
        variances = xp.mean(variances.reshape(-1, variances.shape[-1]), axis=0)
    average = xp.mean(variances, axis=-1, keepdims=True)
    return xp.where(variances > 0, variances, xp.where(average > 0, average, xp.mean(variances)))
