"""What other packages may use of `spd`, on points that are validated already.

This is the one way in to the private hooks of a metric. What takes `AnyPoints` works on complex
Hermitian matrices too, and gives orders, distances, means and coordinates in the caller's terms.
"""

from collections.abc import Sequence
from functools import partial
from typing import TypeVar, cast

import numpy as np

from covgeo._arrays.checks import finite, symmetrized
from covgeo._arrays.coercion import Array, is_tensor
from covgeo._linalg.factor import Points, pair_up
from covgeo._linalg.lengths import squares
from covgeo._runtime import routes
from covgeo.spd._centres import Centre, each_set, mean_of, median_of
from covgeo.spd._clusters import Space, space_of
from covgeo.spd._cone import check_cone, in_cone
from covgeo.spd._forms import AnyPoints, Form, HermitianPoints, form_of, real_points
from covgeo.spd._inputs import as_any_set, as_set, normalized, shares
from covgeo.spd._neighbors import Index
from covgeo.spd._search import keep_nearest
from covgeo.spd._tangent import Tangent
from covgeo.spd.metrics._airm.whiteners import Whiteners
from covgeo.spd.metrics._averaging import TOLERANCE, TOO_UNLIKE, Averaging
from covgeo.spd.metrics._divergence import Divergence
from covgeo.spd.metrics._registry import METRICS, name_of, resolve, riemannian

__all__ = [
    "METRICS",
    "TOLERANCE",
    "TOO_UNLIKE",
    "AnyPoints",
    "Averaging",
    "Index",
    "Space",
    "Tangent",
    "Whiteners",
    "as_any_set",
    "as_set",
    "averaged",
    "averaging",
    "distances_to",
    "form_of",
    "in_cone",
    "keep_nearest",
    "log_cholesky_chart",
    "mean",
    "means",
    "medians",
    "name_of",
    "normalized",
    "pairs",
    "power",
    "prepare",
    "ready",
    "real_points",
    "resolve",
    "riemannian",
    "shares",
    "space_of",
    "table",
]

Kind = TypeVar("Kind", bound=AnyPoints)


def ready(metric: Divergence, order: int) -> None:
    """Load the kernels that predictions can need, so that no live one waits for the compiler."""
    routes.ready(metric._operations, order)


def power(metric: Divergence) -> int:
    """The power of the distances whose sum the mean minimises: 1 if they are squares already."""
    return metric._power


def prepare(metric: Divergence, X: Kind) -> Kind:
    """X with whatever the metric would otherwise work out again in each call."""
    form = form_of(metric, X)
    points = metric._prepare(form.points(X))
    return cast(Kind, HermitianPoints(points) if form.hermitian else points)


def pairs(metric: Divergence, form: Form, A: Points, B: Points, squared: bool = False) -> Array:
    """The finite distances between points that broadcast, or their squares."""
    if squared and is_tensor(A.matrices):  # d² is smooth at 0, but the square of d is not
        return pair_up(partial(metric._pairs, squared=True), A, B) / form.gain**2
    distances = form.distances(finite(pair_up(metric._pairs, A, B), "A distance"))
    return squares(distances) if squared else distances


def table(
    metric: Divergence, X: AnyPoints, Y: AnyPoints | None = None, squared: bool = False
) -> Array:
    """The finite distances `(N, M)` from each of X to each of Y or among X, or their squares."""
    form = form_of(metric, X, X if Y is None else Y)
    x, y = form.points(X), None if Y is None else form.points(Y)
    y = x if y is None and not metric.symmetric else y
    if squared and is_tensor(x.matrices):
        return metric._table(x, y, squared=True) / form.gain**2
    distances = metric._table(x, y)
    finite(distances.max(), "A distance")
    return squares(form.distances(distances)) if squared else form.distances(distances)


def distances_to(metric: Divergence, X: AnyPoints, centres: AnyPoints) -> np.ndarray:
    """The table from X to a few centres, pair by pair, so that no row depends on the others."""
    form = form_of(metric, X, centres)
    rows, columns = np.divmod(np.arange(len(X) * len(centres)), len(centres))
    distances = metric._pairs(form.points(X), form.points(centres), rows, columns)
    return form.distances(finite(distances, "A distance")).reshape(len(X), -1)


def mean(metric: Divergence, X: AnyPoints, weights: Array) -> Array:
    """The mean of a stack, under weights that sum to 1."""
    form = form_of(metric, X)
    centre = form.matrices(mean_of(metric, form.points(X), weights))
    return check_cone(centre, "The mean", TOO_UNLIKE)


def means(
    metric: Divergence,
    X: AnyPoints,
    members: Sequence[np.ndarray],
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """The means `(K, n, n)` of K subsets of X, each given by indices and with some weight."""
    return check_cone(_of_subsets(mean_of, metric, X, members, weights), "mean", TOO_UNLIKE)


def medians(
    metric: Divergence,
    X: AnyPoints,
    members: Sequence[np.ndarray],
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """As `means`."""
    centres = _of_subsets(median_of, riemannian(metric, "median"), X, members, weights)
    return check_cone(centres, "median", TOO_UNLIKE)


@np.errstate(all="ignore")  # an overflow is reported by the check on the result
def _of_subsets(
    centre: Centre,
    metric: Divergence,
    X: AnyPoints,
    members: Sequence[np.ndarray],
    weights: np.ndarray | None,
) -> np.ndarray:
    form = form_of(metric, X)
    whole = metric._prepare(form.points(X))

    def one(k: int) -> Array:
        points, given = whole[members[k]], None if weights is None else weights[members[k]]
        return centre(metric, points, shares(given, points))

    return form.matrices(each_set(one, len(members), max(map(len, members)), whole.matrices))


def averaging(metric: Divergence) -> Averaging:
    """The first state of the search for a mean of `real_points` that are not in one place."""
    return metric._averaging()


def averaged(state: Averaging, hermitian: bool) -> np.ndarray:
    """The mean at which such a search has ended."""
    centre = Form(hermitian).matrices(symmetrized(state.mean))
    return check_cone(centre, "The mean", TOO_UNLIKE)


def log_cholesky_chart(X: Points) -> Array:
    return METRICS["log_cholesky"]._embed(X)  # type: ignore[attr-defined]
