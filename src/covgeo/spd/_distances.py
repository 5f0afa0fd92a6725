"""Distances: validate once, hand over to the metric, check what comes back."""

import numpy as np

from covgeo._arrays.checks import as_square
from covgeo._arrays.coercion import ArrayLike, ArrayOrTensor, as_numbers, keeps_tensors
from covgeo._arrays.memory import check_fits
from covgeo.spd import _engine
from covgeo.spd._forms import form_of
from covgeo.spd._inputs import as_any_set, check_broadcast
from covgeo.spd.metrics._divergence import Divergence
from covgeo.spd.metrics._registry import resolve


@keeps_tensors
@np.errstate(all="ignore")  # an overflow is reported by the check on the result
def distance(
    A: ArrayLike, B: ArrayLike, metric: str | Divergence = "airm", *, squared: bool = False
) -> ArrayOrTensor:
    """The distance from each matrix of A to its partner in B.

    Parameters
    ----------
    A, B : arrays or tensors of shape (..., n, n)
        Positive definite matrices, real symmetric or complex Hermitian. They broadcast.
    metric : str or Divergence, default "airm"
        One of the names in the notes, pyRiemann's name for it, or an instance of your own class.
    squared : bool, default False
        Whether to square the values.

    Returns
    -------
    array or tensor of shape (...)

    Notes
    -----
    L is the lower Cholesky factor, and l are the logarithms of the eigenvalues of B⁻¹A.

    - "airm": √Σ l² [1]_
    - "log_euclidean": ‖log A - log B‖_F [2]_
    - "log_cholesky": the Frobenius distance of L with the log of its diagonal [3]_
    - "logm_cholesky": the Frobenius distance of the matrix logarithm of L
    - "bures_wasserstein": √(tr A + tr B - 2 tr (A^½ B A^½)^½) [4]_
    - "euclidean": ‖A - B‖_F

    The divergences have tables, neighbours and means, but no geodesics, maps or medians.

    - "stein": √Σ log cosh(l / 2) [5]_
    - "kullback_leibler": Σ (eˡ - 1 - l) / 2, from the centred Gaussian A to B. It is one-way.
    - "jeffreys": Σ (cosh l - 1), which is the sum of both ways

    References
    ----------
    .. [1] X. Pennec, P. Fillard and N. Ayache, A Riemannian framework for tensor computing, 2006.
       https://doi.org/10.1007/s11263-005-3222-z
    .. [2] V. Arsigny, P. Fillard, X. Pennec and N. Ayache, Geometric means in a novel vector space
       structure on symmetric positive-definite matrices, 2007. https://doi.org/10.1137/050637996
    .. [3] Z. Lin, Riemannian geometry of symmetric positive definite matrices via Cholesky
       decomposition, 2019. https://arxiv.org/abs/1908.09326
    .. [4] R. Bhatia, T. Jain and Y. Lim, On the Bures-Wasserstein distance between positive
       definite matrices, 2019. https://arxiv.org/abs/1712.01504
    .. [5] S. Sra, Positive definite matrices and the S-divergence, 2016.
       https://arxiv.org/abs/1110.1773

    Examples
    --------
    >>> float(distance(np.eye(4), np.e * np.eye(4)).round(12))
    2.0
    """
    metric = resolve(metric)
    a, b = as_square(A, "A"), as_square(B, "B")
    check_broadcast(3, A=a[0], B=b[0])  # a pair takes its two indices and its result
    form = form_of(metric, a[0], b[0])
    return _engine.pairs(metric, form, form.factor(*a), form.factor(*b), squared)


@keeps_tensors
@np.errstate(all="ignore")
def pairwise_distances(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    metric: str | Divergence = "airm",
    *,
    squared: bool = False,
) -> ArrayOrTensor:
    """The table of distances from each matrix of X to each of Y.

    Parameters
    ----------
    X : array or tensor of shape (N, n, n)
        Positive definite matrices, real symmetric or complex Hermitian.
    Y : array or tensor of shape (M, n, n), optional
        Without it, X is compared with itself.
    metric : str or Divergence, default "airm"
        As for `distance`.
    squared : bool, default False
        Whether to square the values.

    Returns
    -------
    array or tensor of shape (N, M)
        Entry (i, j) is the `distance` from X[i] to Y[j]. The table of X with itself has a zero
        diagonal, and is exactly symmetric unless the divergence is one-way.

    Examples
    --------
    >>> pairwise_distances([[[1.0]], [[np.e]]]).round(12)
    array([[0., 1.],
           [1., 0.]])
    """
    metric = resolve(metric)
    if isinstance(Y, str | Divergence):
        raise ValueError(f"Y must be matrices. To choose a metric, write metric={Y!r}.")
    X, Y = as_numbers(X, "X"), None if Y is None else as_numbers(Y, "Y")
    advice = "Use NeighborIndex for neighbours, or covgeo.dask to write the table in blocks."
    shape = X.shape[:-2] + (X if Y is None else Y).shape[:-2]
    check_fits(shape, "The table of distances", advice)
    x = as_any_set(X, "X")
    return _engine.table(metric, x, None if Y is None else as_any_set(Y, "Y", x.order), squared)
