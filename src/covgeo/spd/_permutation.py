"""Whether classes of matrices differ, by permutation of their labels."""

import operator
from typing import NamedTuple

import numpy as np

from covgeo._arrays.coercion import ArrayLike, is_tensor, to_numpy
from covgeo._arrays.memory import check_fits
from covgeo._linalg.gradient import refuse_gradient
from covgeo._runtime.pool import spans
from covgeo.spd import _engine
from covgeo.spd._inputs import as_any_set
from covgeo.spd.metrics._divergence import Divergence
from covgeo.spd.metrics._registry import resolve

_TIE = 1e-12  # sums that differ by this share are equal but for their rounding
_LABELS_IN_A_TILE = 2**16


class PermutationResult(NamedTuple):
    statistic: float
    pvalue: float


@np.errstate(all="ignore")  # an overflow is reported by the check on the distances
def permutation_test(
    X: ArrayLike,
    labels: ArrayLike,
    metric: str | Divergence = "airm",
    *,
    groups: ArrayLike | None = None,
    n_permutations: int = 9999,
    random_state: int | np.random.Generator | np.random.RandomState | None = None,
) -> PermutationResult:
    """Test whether matrices are nearer to those of their own class than chance would put them.

    Parameters
    ----------
    X : array or tensor of shape (N, n, n)
        Positive definite matrices, real symmetric or complex Hermitian.
    labels : array of shape (N,)
        The class of each matrix. There must be two classes or more.
    metric : str or Divergence, default "airm"
        As for `distance`.
    groups : array of shape (N,), optional
        The person or session of each matrix. Labels are then exchanged only inside a group, so
        that a difference between groups cannot pass for one between classes.
    n_permutations : int, default 9999
        How many labellings to draw. The least possible p-value is 1 / (n_permutations + 1).
    random_state : int, Generator or RandomState, optional
        The source of the permutations.

    Returns
    -------
    statistic : float
        The pseudo-F ratio, as in pyRiemann's ``PermutationDistance``. It has no gradient.
    pvalue : float
        The share of the labellings, the given one included, whose ratio is at least as great.

    Notes
    -----
    This is PERMANOVA [1]_. The scatter of m matrices is the sum of their squared distances over
    all pairs, divided by m. With T that of all N matrices and W the sum of those of the K classes,
    F = ((T - W) / (K - 1)) / (W / (N - K)). The distances are computed once.

    The null hypothesis is that the labels are exchangeable. So classes of unequal size that
    differ only in spread can give a small p-value, as can trials that depend on each other, such
    as overlapping windows.

    References
    ----------
    .. [1] M. J. Anderson, A new method for non-parametric multivariate analysis of variance, 2001.
       https://doi.org/10.1111/j.1442-9993.2001.01070.pp.x

    Examples
    --------
    >>> X = np.exp([1, 2, 3, 4, 5, 11, 12, 13, 14, 15]).reshape(10, 1, 1)
    >>> result = permutation_test(X, ["rest"] * 5 + ["move"] * 5, random_state=0)
    >>> round(result.statistic, 6), result.pvalue < 0.02
    (100.0, True)
    """
    refuse_gradient("permutation_test", X=X)
    if operator.index(n_permutations) < 1:
        raise ValueError(f"n_permutations must be at least 1, not {n_permutations}.")
    points = as_any_set(X, "X").raw()
    check_fits((len(points),) * 2, "The table of distances", "Test a sample of the matrices.")
    codes = _codes(labels, "labels", len(points))
    count, classes = len(codes), int(codes.max()) + 1
    if not 1 < classes < count:
        raise ValueError(
            f"labels has {classes} distinct value(s) for {count} matrices. The test needs at least "
            "two classes, and at least one class of two matrices."
        )
    blocks = _blocks(codes, groups)
    table = to_numpy(_engine.table(resolve(metric), points))
    if not (largest := table.max()):
        raise ValueError("The matrices of X are all equal, so there is nothing to test.")
    table /= largest  # F has no units, and the squares could leave the range
    table *= table
    (within,), total = _scatter_within(table, codes[None]), table.sum() / (2 * count)
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31 - 1)
    random, as_tight = np.random.default_rng(random_state), 1
    for part in spans(n_permutations, max(_LABELS_IN_A_TILE // count, 64)):
        drawn = np.tile(codes, (part.stop - part.start, 1))
        for block in blocks:
            drawn[:, block] = random.permuted(drawn[:, block], axis=1)
        as_tight += int((_scatter_within(table, drawn) <= within * (1 + _TIE)).sum())
    ratio = (total - within) / within * (count - classes) / (classes - 1) if within else np.inf
    return PermutationResult(float(ratio), as_tight / (n_permutations + 1))


def _scatter_within(squares: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each row of class codes, Σ zᵀ D z / (2 × size) over the classes' indicators z."""
    scatter = np.zeros(len(codes))
    for code, size in enumerate(np.bincount(codes[0])):
        members = (codes == code).astype(float)
        scatter += np.vecdot(members @ squares, members) / (2 * size)
    return scatter


def _codes(values: ArrayLike, name: str, count: int) -> np.ndarray:
    """Whole numbers from 0, equal where the values are."""
    column = to_numpy(values) if is_tensor(values) else np.asarray(values, object)
    if column.shape != (count,):
        raise ValueError(f"{name} has shape {column.shape}, but X has {count} matrices.")
    seen: dict[object, int] = {}
    for place, value in enumerate(column):
        if value is None or str(value == value) != "True":  # NaN, NaT or pandas' NA
            raise ValueError(f"{name}[{place}] is missing. Fill it, or leave that matrix out.")
    return np.array([seen.setdefault(value, len(seen)) for value in column])


def _blocks(codes: np.ndarray, groups: ArrayLike | None) -> list[np.ndarray]:
    """The indices of each group in which there are labels to exchange."""
    owners = np.zeros_like(codes) if groups is None else _codes(groups, "groups", len(codes))
    blocks = [np.flatnonzero(owners == owner) for owner in range(owners.max() + 1)]
    if not (mixed := [block for block in blocks if np.ptp(codes[block])]):
        raise ValueError(
            "Each group holds only one class, so no labels can be exchanged inside the groups. "
            "To compare groups, test one mean matrix for each."
        )
    return mixed
