"""What an `OutlierDetector` knows: from a sample of rows, or from two fits together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from covgeo._arrays.coercion import EPSILON
from covgeo._linalg.gaussians import deviations, lengths
from covgeo._linalg.packed import packed
from covgeo._runtime.pool import serial
from covgeo.covariance import Moments
from covgeo.covariance._engine import (
    DistanceLaw,
    HeldOutLaw,
    toward_diagonal,
    unit_free_amount,
    whitening,
)
from covgeo.estimators._outliers import repeats
from covgeo.estimators._outliers.gaussian import (
    FOLDS,
    Gaussian,
    Measured,
    completed,
    estimated,
    held_out_squares,
    inverse_factor,
    mostly_tied,
    with_rare_columns,
)
from covgeo.estimators._outliers.mcd import LEFT_OUT, corrected, robust_support
from covgeo.estimators._outliers.remarks import listed, note_columns, note_far
from covgeo.estimators._outliers.reservoir import Sample
from covgeo.estimators._outliers.resolution import steps_of
from covgeo.estimators._outliers.trimming import Units, culprits, robust_units, strays, trimmed

_CORE = 0.75  # of the rows. Any larger group than the rest is a part of what is normal
_MEASURABLE = 40  # rows, from which a threshold is measured on them
_FEW = 1.75  # rows for each column, below which the covariance is shrunk
_COMMON = 0.002  # of the rows: a fifth of the usual false-alarm rate
_RUNS = 4  # in a fold. With one, each fold of a sorted table would be a class that no other has


@dataclass(frozen=True)
class Fit:
    """It holds no rows, and its fields are what is saved."""

    moments: Moments  # of the rows that were kept, with their gaps filled
    lacking: np.ndarray | float = 0.0  # the scatter that gaps, a trimmed tail and chance leave out
    distinct: np.ndarray | None = None  # from `repeats.fingerprints`
    trimmed: bool = False
    steps: np.ndarray | float = np.nan  # to which the columns were rounded
    shrinkage: float = 0.0
    covariance: Any = None  # None while a stream has had only one row
    held_out: np.ndarray | None = None  # distances, which take the place of the Gaussian law

    @cached_property
    def factored(self) -> Any:
        self.moments._filled(ddof=1)
        return whitening(self.moments.mean[None], self.covariance[None].__getitem__, EPSILON)

    @cached_property
    def gaussian(self) -> Gaussian:
        return Gaussian(self.moments.mean, self.covariance, self.factored.upper[0])

    @cached_property
    def exact_laws(self) -> tuple[DistanceLaw, DistanceLaw]:
        """Those of new rows and of training rows, if they are Gaussian."""
        rank = int(self.factored.rank[0])
        return repeats.laws(self.moments, self.distinct, rank, self.shrinkage)

    @cached_property
    def law(self) -> DistanceLaw | HeldOutLaw:
        return self.exact_laws[0] if self.held_out is None else HeldOutLaw(self.held_out)

    def measure(self, rows: np.ndarray) -> Measured:
        """As `gaussian.measure`, less the whitened rows. That lets a kernel take ordinary ones."""
        with np.errstate(all="ignore"):
            centred = deviations(rows[:, None], self.gaussian.mean[None])
            squares = np.square(lengths(centred, self._triangle)[0])
        share, odd = np.ones(len(rows)), ~(squares < 1e100)  # with gaps, or near overflow
        if odd.any():
            _, squares[odd], share[odd] = self.gaussian.measure(rows[odd])
        return Measured(rows[:, :0], squares, share)

    @cached_property
    def _triangle(self) -> np.ndarray:
        return packed(self.factored.upper)

    def p_values(self, measured: Measured, training: bool) -> np.ndarray:
        new, own = self.exact_laws
        scores = np.sqrt(self.gaussian.as_if_complete(measured))
        # To a trimmed fit, the rows that it left out are new. It left out the least likely.
        fitted = training & (scores <= (new.threshold(LEFT_OUT) if self.trimmed else np.inf))
        if isinstance(self.law, HeldOutLaw):
            return self.law.p_values(np.where(fitted, own.left_out(scores), scores))
        distances, p_values = np.sqrt(measured.squares), np.empty(len(scores))
        rank = max(int(self.factored.rank[0]), 1)
        shares = np.round(measured.share * rank) / rank
        for share in np.unique(shares):
            rows = (shares == share) & ~fitted
            p_values[rows] = new.of_part(share).p_values(distances[rows], False)
            rows = (shares == share) & fitted
            found = own.of_part(share).p_values(distances[rows], True)
            p_values[rows] = np.maximum(found, LEFT_OUT * self.trimmed)
        return p_values


@serial()  # a threaded BLAS rounds otherwise, and could choose other rows
def fitted(sample: Sample, settings: Any, names: Sequence[str] | None) -> tuple[Fit, np.ndarray]:
    """The fit, and the mask of the sample's rows that it kept."""
    rows, weights = sample.rows, sample.weights * sample.scale
    if len(empty := np.flatnonzero(np.isnan(rows).all(axis=0))):
        raise ValueError(f"There is no reading to fit in {listed(empty, names)}. Leave that out.")
    keeps_cells = settings.is_classical or len(rows) < _MEASURABLE
    stray = np.zeros(rows.shape, bool) if keeps_cells else strays(rows, _CORE)
    units = robust_units(rows := np.where(stray, np.nan, rows))
    cells = units.standard(rows)
    measures = _measures(settings.calibration, rows, weights) and cells.size > 0
    kept, far = _chosen(cells, units, settings, measures)
    note_far(sample.numbers, stray, far, culprits(cells, units, kept, far), names, sample.scale)

    shrinkage = settings.shrinkage
    if settings.calibration != "gaussian" and weights[kept].sum() < _FEW * cells.shape[1]:
        shrinkage = shrinkage or "oas"
    filled, lacking = _filled(rows[kept], cells[kept], weights[kept], units, shrinkage)
    if sample.complete is None:
        moments = Moments().update(filled, weights[kept])
    else:
        gaps = np.isnan(rows).any(axis=1)
        moments = sample.complete + Moments().update(filled[gaps], weights[gaps])
    has_tail = (~kept & ~far).any()
    if has_tail:
        narrow = moments.covariance() + lacking / (moments.count - 1)
        wider = corrected(narrow, np.nan_to_num(np.nanvar(rows[~far], axis=0)))
        lacking = lacking + (wider - narrow) * (moments.count - 1)
    if measures:
        lacking = lacking + _unseen(rows[~far], units)
    distinct = repeats.united(moments, repeats.fingerprints(filled, None))
    fit = Fit(moments, lacking, distinct, bool(stray.any() or not kept.all()), steps_of(rows[~far]))
    fit = _shrunk(fit, shrinkage, filled, weights[kept])
    if measures:
        distances = _held_out(cells[~far], weights[~far] * kept[~far], fit.shrinkage, has_tail)
        distances *= _relief(fit)
        fit = replace(fit, held_out=_evenly(distances, weights[~far], len(distances)))
    return fit, kept & ~stray.any(axis=1)


def extended(earlier: Fit, sample: Sample, settings: Any, names: Sequence[str] | None) -> Fit:
    """A fit with more rows. If they are too few to vouch for one another, it judges them."""
    rows, weights = sample.rows, sample.weights
    if len(rows) >= _MEASURABLE + 10 * rows.shape[1] and not np.isnan(rows).all(axis=0).any():
        return pooled(earlier, fitted(sample, settings, names)[0], settings, names)
    gaussian = earlier.gaussian
    if settings.calibration != "gaussian":
        measured = gaussian.measure(rows)
        far = earlier.p_values(measured, False) < 1e-6
        blamed = gaussian.drops(rows, measured.white)[far].argmax(axis=1)
        note_far(sample.numbers, np.zeros((len(rows), 0), bool), far, blamed, names)
        rows, weights = rows[~far], weights[~far]
    centred, lacking = completed(rows - gaussian.mean, weights, gaussian.upper)
    rows = np.where(np.isnan(rows), gaussian.mean + centred, rows)
    later = Fit(Moments().update(rows, weights), lacking, repeats.fingerprints(rows, None))
    return pooled(earlier, later, settings, names)


def pooled(first: Fit, second: Fit, settings: Any, names: Sequence[str] | None) -> Fit:
    """The fit to the rows of both. Its Gaussian is exact, and its threshold is carried over."""
    small, large = sorted([first, second], key=lambda part: part.moments.count)
    if settings.calibration != "gaussian" and _is_far(small, large, names):
        return large
    moments = first.moments + second.moments
    fit = Fit(
        moments,
        first.lacking + second.lacking,
        repeats.united(moments, first.distinct, second.distinct),
        first.trimmed or second.trimmed,
        np.fmax(first.steps, second.steps),
    )
    few = settings.calibration != "gaussian" and moments.count < _FEW * len(moments.mean)
    fit = _shrunk(fit, settings.shrinkage or ("oas" if few else 0.0))
    parts = [(part, part.held_out) for part in (first, second) if part.held_out is not None]
    if not parts:
        return fit
    distances = np.concatenate([own * _stretch(part, fit) for part, own in parts])
    weights = np.concatenate([np.full(len(own), p.moments.count / len(own)) for p, own in parts])
    return replace(fit, held_out=_evenly(distances, weights, min(len(distances), 2**15)))


def _is_far(part: Fit, rest: Fit, names: Sequence[str] | None) -> bool:
    """Whether a fit to all the rows would leave this part out. If so, that is noted."""
    count = part.moments.count
    if not 0 < count < (1 - _CORE) * (count + rest.moments.count) or rest.held_out is None:
        return False
    mean = np.where(rest.covariance.diagonal() > 0, part.moments.mean, np.nan)[None]
    measured = rest.gaussian.measure(mean)
    if not measured.squares[0] > (3 * rest.law.threshold(0.001)) ** 2:
        return False
    message = (
        f"A part of {count:,.0f} row(s) lies far from all the others, in {{columns}}. It is kept "
        "out of the fit, and such rows will be flagged."
    )
    note_columns("far", message, rest.gaussian.drops(mean, measured.white).argmax(axis=1), names)
    return True


def _stretch(part: Fit, whole: Fit) -> float:
    """How much further out a new row like those of `part` lies, once `whole` measures it."""

    def mean_square(fit: Fit) -> float:
        gaussian = whole.gaussian
        shift = (fit.moments.mean - gaussian.mean) @ gaussian.upper
        return shift @ shift + np.sum(fit.moments.covariance() @ gaussian.upper * gaussian.upper)

    medians = whole.exact_laws[0].threshold(0.5), part.exact_laws[0].threshold(0.5)
    return medians[0] / medians[1] * np.sqrt(mean_square(part) / mean_square(whole))


def _measures(calibration: str, rows: np.ndarray, weights: np.ndarray) -> bool:
    if calibration == "held_out" and len(rows) < 2 * FOLDS:
        raise ValueError(
            f"A held-out threshold needs at least {2 * FOLDS} rows, not {len(rows)} sample(s)."
        )
    return calibration == "held_out" or (calibration == "auto" and len(rows) >= _MEASURABLE)


def _chosen(
    cells: np.ndarray, units: Units, settings: Any, measures: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The masks of the rows that are fitted, and of those that are far from all others."""
    count, size = cells.shape
    if not size or count < 2 * FOLDS or settings.is_classical:
        return np.ones(count, bool), np.zeros(count, bool)
    if not settings.robust or size >= count - 2:
        _, kept, far = trimmed(cells, units.ties, _CORE)
        if not measures:
            far = _beyond_chance(cells, far)
        # The Gaussian law is that of a whole Gaussian, and in a wide table any row can look odd.
        chance = LEFT_OUT * count  # the tail that Gaussian rows have, which is left on
        heavy = np.count_nonzero(~kept & ~far) > chance + 3 * chance**0.5 + 2
        return kept if heavy and measures and count >= 5 * size else ~far, far
    from sklearn.utils import check_random_state  # see `Screen`

    whole = cells
    if np.isnan(cells).any():
        gaussian = trimmed(cells, units.ties, 0.5).gaussian
        whole = gaussian.mean + completed(cells - gaussian.mean, np.ones(count), gaussian.upper)[0]
    random, places = check_random_state(settings.random_state), np.arange(count)
    if repeats.counted(count, repeats.fingerprints(whole, None)):
        whole, places = np.unique(whole, axis=0, return_inverse=True)  # or a half lies on a plane
    core = robust_support(whole, units.ties, random)[places]
    return trimmed(cells, units.ties, core)[1:]


def _beyond_chance(cells: np.ndarray, far: np.ndarray) -> np.ndarray:
    """Those of the far rows that stand out by the Gaussian law too. Among few, gaps are common."""
    count, size = int(np.sum(~far)), cells.shape[1]
    if count < size + 2:
        return far
    distances = np.sqrt(Gaussian(*estimated(cells, ~far * 1.0)).squares(cells) * (1 - 1 / count))
    return far & (distances > DistanceLaw.exact(count, size).threshold(0.05 / len(cells)))


def _filled(
    rows: np.ndarray, cells: np.ndarray, weights: np.ndarray, units: Units, shrinkage: float | str
) -> tuple[np.ndarray, Any]:
    """The rows with their likeliest filling, and the scatter that it lacks."""
    if not np.isnan(rows).any():
        return rows, 0.0
    varies = units.unit > 0
    few = len(rows) < _FEW * cells.shape[1] or isinstance(shrinkage, str)
    mean, covariance = estimated(cells, weights, "oas" if few else shrinkage)
    centred, unknown = completed(cells - mean, weights, inverse_factor(covariance))
    likeliest, lacking = np.zeros(rows.shape), np.zeros((len(varies), len(varies)))
    likeliest[:, varies], lacking[np.ix_(varies, varies)] = mean + centred, unknown
    filled = np.where(np.isnan(rows), units.centre + likeliest * units.unit, rows)
    return filled, lacking * units.unit * units.unit[:, None]


def _unseen(rows: np.ndarray, units: Units) -> np.ndarray | float:
    """The scatter of one least step for each column that is constant only by chance.

    A new row is as likely to move a constant column as a fitted row was to be alone in moving one
    (Good 1953). Where that is common, as among sparse counts, being constant is no rule.
    """
    moved = np.abs(rows - units.centre) > 0
    once, never = moved.sum(axis=0) == 1, ~moved.any(axis=0)
    if np.count_nonzero(moved[:, once].any(axis=1)) < max(2, _COMMON * len(rows)):
        return 0.0
    alike = never & np.isin(units.centre, units.centre[once])
    return np.diag(alike * units.unit[once].min() ** 2)


def _shrunk(
    fit: Fit,
    shrinkage: float | str,
    rows: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> Fit:
    """The fit with its covariance. Only Ledoit-Wolf shrinkage needs the rows."""
    moments = fit.moments
    if not moments.count > 1:
        return fit
    covariance = moments.covariance() + fit.lacking / (moments.count - 1)
    centred = rows - moments.mean if shrinkage == "ledoit_wolf" else None
    biased = covariance * (1 - 1 / moments.count)
    amount = float(unit_free_amount(shrinkage, biased, moments.count, centred, weights))
    fit = replace(fit, shrinkage=amount, covariance=toward_diagonal(covariance, amount))
    if not shrinkage and repeats.too_few(moments, fit.distinct, int(fit.factored.rank[0])):
        return _shrunk(fit, "oas")
    return fit


def _held_out(
    cells: np.ndarray, weights: np.ndarray, shrinkage: float, has_tail: bool
) -> np.ndarray:
    overall = np.nan_to_num(np.nanvar(cells, axis=0))

    def estimate(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, covariance = estimated(cells, weights, shrinkage)
        return mean, corrected(covariance, overall) if has_tail else covariance

    def fit(weights: np.ndarray) -> Gaussian:
        mean, covariance = estimate(weights)
        return Gaussian(mean, with_rare_columns(covariance, whole, tied))

    whole, tied = estimate(weights)[1], mostly_tied(cells)
    return np.sqrt(held_out_squares(cells, weights, fit, _RUNS))


def _relief(fit: Fit) -> float:
    """How much nearer a new row lies to the whole fit than to that of four folds."""
    count, rank = fit.moments.count * (1 - 1 / FOLDS), int(fit.factored.rank[0])
    if fit.shrinkage or count < rank + 2:
        return 1.0
    return fit.exact_laws[0].threshold(0.5) / DistanceLaw.exact(count, rank).threshold(0.5)


def _evenly(scores: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """`count` scores of equal weight that have the law of these weighted ones."""
    order = scores.argsort()
    reached = np.cumsum(weights[order]) / weights.sum()
    return scores[order][np.searchsorted(reached, (np.arange(count) + 0.5) / count)]
