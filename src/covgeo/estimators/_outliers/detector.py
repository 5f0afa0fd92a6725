"""Outliers by Mahalanobis distance, with p-values."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from covgeo._arrays.coercion import ArrayLike, as_weights, to_numpy
from covgeo._arrays.memory import check_fits
from covgeo._findings import listening
from covgeo._runtime.pool import spans
from covgeo.covariance import Moments
from covgeo.estimators._base import fields, fits, updates
from covgeo.estimators._outliers.fitting import Fit, extended, fitted, pooled
from covgeo.estimators._outliers.gaussian import Measured
from covgeo.estimators._outliers.mcd import LEFT_OUT
from covgeo.estimators._outliers.reservoir import Sample
from covgeo.estimators._outliers.rows import RowEstimator
from covgeo.estimators._outliers.screen import MOST_COLUMNS, Screen


def _streams(detector: "OutlierDetector") -> bool:
    settings: Any = getattr(detector, "_fitted_with", detector)
    if settings.robust or settings.shrinkage == "ledoit_wolf":
        raise AttributeError(
            "A robust fit and Ledoit-Wolf shrinkage cannot take more rows later. "
            "Use fit(X), or robust=False and shrinkage='oas'."
        )
    return True


def _gathered(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had the parts of its `Fit` as attributes, and the Gaussian law by default."""
    rest = dict(state["fitted"])
    fit = {name: rest.pop(f"{name}_") for name in ("moments", "shrinkage", "covariance")}
    fit |= {name: rest.pop(name, None) for name in ("distinct", "held_out")}
    return state | {
        "parameters": {"calibration": "gaussian"} | state["parameters"],
        "fitted": rest | {"fit": fit | {"trimmed": rest["support_"] is not None}},
    }


class OutlierDetector(OutlierMixin, RowEstimator):
    """Flag the rows that are too far from the mean, in Mahalanobis distance, to be chance.

    Outliers take no part in the fit, so that they cannot hide one another. NaN is a gap, in the
    fit as well. The rows are taken to be in no order: for rows in time order, use `ProcessMonitor`.

    Parameters
    ----------
    robust : bool
        Fit the reweighted minimum covariance determinant, which withstands outliers in up to half
        of the rows. The default withstands a quarter.
    false_alarm_rate : float
        The share of normal rows that are flagged. It may be changed after the fit.
    shrinkage : float, "ledoit_wolf" or "oas"
        How far the covariance moves toward its diagonal. With 0, it is "oas" if the rows are few
        for the columns.
    random_state : int, RandomState or None
        Draws the starts of the robust fit.
    calibration : "auto", "held_out" or "gaussian"
        Where p-values and the threshold come from. "held_out" measures each fifth of the rows
        against a fit to the others, which holds for rows of any law. "gaussian" is the classical
        method: the exact law of Gaussian rows, with every row fitted unless `robust` is set.
        "auto" is "held_out" from 40 rows on. Below that it takes the Gaussian law, but still leaves
        out the rows that are far from all others.

    Attributes
    ----------
    location_ : ndarray (p,)
        The mean of the fitted Gaussian.
    covariance_ : ndarray (p, p)
        Its covariance.
    threshold_ : float
        The distance beyond which a new row is an outlier.
    offset_ : float
        The negative of `threshold_`.
    calibration_ : "held_out" or "gaussian"
        Where the threshold came from.
    moments_ : Moments
        The moments of the rows that were used.
    support_ : ndarray (n,) or None
        After a robust fit, the mask of those rows.
    shrinkage_ : float
        The amount of shrinkage.

    Notes
    -----
    The distance is d² = (x - µ)ᵀ Σ⁻¹ (x - µ). For Gaussian rows, d² of a training row is
    (n - 1)²/n Beta(p/2, (n - p - 1)/2), and that of a new row is
    p (n² - 1) / (n (n - p)) F(p, n - p).

    References
    ----------
    Tracy, Young and Mason (1992). Multivariate control charts for individual observations.
    https://doi.org/10.1080/00224065.1992.12015232

    Rousseeuw and Van Driessen (1999). A fast algorithm for the minimum covariance determinant
    estimator. https://doi.org/10.1080/00401706.1999.10485670

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 3)) * [1e6, 1, 1e-9]
    >>> detector = OutlierDetector().fit(X)
    >>> detector.predict([[0, 0, 0], [0, 0, 1e-8]])
    array([ 1, -1])
    """

    support_: np.ndarray | None = None
    _earlier: dict[str, Any] | None = None  # the fields of a `Fit`, whose rows are gone
    _sample: Sample | None = None  # of the rows that `partial_fit` has had since

    _most_columns = MOST_COLUMNS
    _fields = fields("support_", fit="_earlier", labels="_labels", reading="_reading")
    _migrations = (_gathered,)

    def __init__(
        self,
        robust: bool = False,
        *,
        false_alarm_rate: float = 0.05,
        shrinkage: float | str = 0.0,
        random_state: int | np.random.RandomState | None = 0,
        calibration: str = "auto",
    ) -> None:
        self.robust = robust
        self.false_alarm_rate = false_alarm_rate
        self.shrinkage = shrinkage
        self.random_state = random_state
        self.calibration = calibration

    @fits
    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit a Gaussian and its threshold.

        Parameters
        ----------
        X : array_like (n, p)
            The rows. Of over 32,768, that many are drawn, unless the fit is the classical one.
        y : None
            Ignored.
        sample_weight : array_like (n,), optional
            A row of weight 2 counts as two. A robust fit takes whole numbers only.

        Returns
        -------
        OutlierDetector
            This detector. After an error it is as it was.
        """
        rows, weights = self._training_rows(X, sample_weight, reset=True)
        copies = _copies(rows, weights) if self.robust else None
        screen = self._screen()
        sample = screen.sample(rows, weights) if copies is None else screen.sample(rows[copies])
        fit, kept = screen.fitted(sample)
        self._take(fit)
        if self.robust:
            self.support_ = self.distance(X) <= self._fit.exact_laws[0].threshold(LEFT_OUT)
            self.support_[sample.numbers if copies is None else copies[sample.numbers]] = kept
        return self

    @available_if(_streams)
    @updates
    def partial_fit(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows to the fit, in flat memory.

        Calls of this method alone give the result of `fit` on all their rows. After `fit` or a
        load the earlier rows are gone, and the new ones are joined to them as by `covgeo merge`.

        Parameters
        ----------
        X : array_like (n, p)
            More rows.
        y : None
            Ignored.
        sample_weight : array_like (n,), optional
            A row of weight 2 counts as two.

        Returns
        -------
        OutlierDetector
            This detector. After an error it is as it was.
        """
        first = not hasattr(self, "n_features_in_")
        rows, weights = self._training_rows(X, sample_weight, reset=first)
        more = self._screen().sample(rows, weights, self._sample.seen if self._sample else 0)
        self._sample = self._sample + more if self._sample else more
        self.__dict__.pop("_fit", None)
        return self

    def fit_predict(self, X: ArrayLike, y: None = None, **kwargs: ArrayLike | None) -> np.ndarray:
        """Fit the rows and flag them, allowing for their pull on the fit wherever that shows.

        Parameters
        ----------
        X : array_like (n, p)
            The rows.
        y : None
            Ignored.
        **kwargs
            `sample_weight`, as for `fit`.

        Returns
        -------
        ndarray (n,)
            -1 for an outlier and 1 for the other rows.
        """
        with listening(lambda finding: None):  # the flags say as much
            self.fit(X, y, **kwargs)
        # Where a row has next to no pull, this is `fit(X).predict(X)`, as scikit-learn expects.
        return self.predict(X, training=self.threshold_**2 > 0.05 * self.moments_.count)

    def distance(self, X: ArrayLike) -> np.ndarray:
        """The Mahalanobis distance of each row from `location_`, unsquared.

        Parameters
        ----------
        X : array_like (n, p)
            The rows.

        Returns
        -------
        ndarray (n,)
            The distances, over the cells that each row has. They are NaN where it has none.
        """
        return self._measure(X, lambda _, measured: np.sqrt(measured.squares))

    def contributions(self, X: ArrayLike) -> np.ndarray:
        """Each feature's share of the squared distance. The largest is most to blame.

        Parameters
        ----------
        X : array_like (n, p)
            The rows.

        Returns
        -------
        ndarray (n, p)
            Shares in proportion to what the squared distance would lose without each feature.
        """

        def shares(rows: np.ndarray, measured: Measured) -> np.ndarray:
            gaussian = self._fit.gaussian
            drops = gaussian.drops(rows, gaussian.measure(rows).white)
            return drops * (measured.squares / drops.sum(axis=1).clip(1e-300))[:, None]

        return self._measure(X, shares)

    def p_values(self, X: ArrayLike, *, training: bool = False) -> np.ndarray:
        """The chance that a normal row lies at least as far out.

        Parameters
        ----------
        X : array_like (n, p)
            The rows.
        training : bool
            Whether they were fitted. Such rows have pulled the fit toward themselves, so a smaller
            distance means as much.

        Returns
        -------
        ndarray (n,)
            The p-values.
        """
        return self._measure(X, lambda _, measured: self._fit.p_values(measured, training), True)

    def predict(self, X: ArrayLike, *, training: bool = False) -> np.ndarray:
        """Flag the rows whose p-value is under `false_alarm_rate`.

        Parameters
        ----------
        X : array_like (n, p)
            The rows.
        training : bool
            Whether they were fitted.

        Returns
        -------
        ndarray (n,)
            -1 for an outlier or a row without any reading, and 1 for the other rows.
        """
        if self.calibration_ == "held_out" and not training:  # which spares looking up each rank
            return np.where(self.decision_function(X) >= 0, 1, -1)
        return np.where(self.p_values(X, training=training) >= self._rate(), 1, -1)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """The negative distance, so that lower is more abnormal.

        Parameters
        ----------
        X : array_like (n, p)
            The rows.

        Returns
        -------
        ndarray (n,)
            The scores. A row with gaps has that of a complete row which is as unlikely.
        """
        gaussian = self._fit.gaussian
        return -self._measure(X, lambda _, each: np.sqrt(gaussian.as_if_complete(each)), True)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """`threshold_` minus the distance.

        Parameters
        ----------
        X : array_like (n, p)
            New rows.

        Returns
        -------
        ndarray (n,)
            Margins, which are negative for outliers.
        """
        return self.score_samples(X) - self.offset_

    @property
    def location_(self) -> np.ndarray:
        return self._fit.moments.mean

    @property
    def covariance_(self) -> np.ndarray:
        return self._fit.covariance

    @property
    def moments_(self) -> Moments:
        return self._fit.moments

    @property
    def shrinkage_(self) -> float:
        return self._fit.shrinkage

    @property
    def calibration_(self) -> str:
        return "gaussian" if self._fit.held_out is None else "held_out"

    @property
    def threshold_(self) -> float:
        return self._fit.law.threshold(self._rate())

    @property
    def offset_(self) -> float:
        return -self.threshold_

    @cached_property
    def _fit(self) -> Fit:
        """A stream is fitted only when it is asked, so that its batches may be small."""
        check_is_fitted(self)
        fit, screen = Fit(**self._earlier) if self._earlier else None, self._screen()
        if self._sample and fit and fit.covariance is not None:
            return screen.noted(extended(fit, self._sample, screen, self._names))
        if self._sample:
            later = fitted(self._sample, screen, self._names)[0]
            return screen.noted(pooled(fit, later, screen, self._names) if fit else later)
        assert fit
        return fit

    def _ready(self) -> None:
        if self._earlier and self._earlier["covariance"] is not None and not self._sample:
            _ = self._fit.measure(self.location_[None]), self._fit.exact_laws

    def _screen(self, fit: Fit | None = None) -> Screen:
        settings = self._fitted_with | {"false_alarm_rate": self.false_alarm_rate}
        return Screen(**settings, names=self._names, fit=fit)

    @fits
    def _adopt(self, fit: Fit, names: Sequence[str]) -> Self:
        self.n_features_in_, self.feature_names_in_ = len(names), np.array(names, object)
        self._take(fit)
        return self

    def _take(self, fit: Fit) -> None:
        self._fit, self._earlier, self._sample, self.support_ = fit, _saved(fit), None, None

    def _measure(
        self, X: ArrayLike, result: Callable[..., np.ndarray], judges: bool = False
    ) -> np.ndarray:
        rows, fit = self._rows(X), self._fit
        if judges:
            self._screen(fit).check_rounding(rows)
        tiles = (rows[span] for span in spans(len(rows), 4096) or [slice(0)])
        found = np.concatenate([result(tile, fit.measure(tile)) for tile in tiles])
        first = np.flatnonzero(np.isnan(rows[:, 0]))
        found[first[np.isnan(rows[first]).all(axis=1)]] = np.nan
        return found

    def _state(self) -> dict[str, Any]:
        state = super()._state()
        return state | {"fitted": state["fitted"] | {"fit": _saved(self._fit)}}

    def _merged(self, other: "OutlierDetector") -> Self:
        """The detector that has seen the rows of both."""
        for detector in self, other:
            check_is_fitted(detector)
            if not hasattr(detector, "partial_fit"):
                raise ValueError(
                    "Robust and Ledoit-Wolf fits cannot be merged. Fit all rows at once."
                )
        settings = [
            {
                "shrinkage": each._fitted_with.shrinkage,
                "calibration": each._fitted_with.calibration,
                "false_alarm_rate": each.false_alarm_rate,
                "feature_names_in_": each._labels if each._names is None else list(each._names),
            }
            for each in (self, other)
        ]
        for name, ours in settings[0].items():
            if ours != (theirs := settings[1][name]):
                raise ValueError(f"Cannot merge detectors whose {name} differ: {ours}, {theirs}.")
        merged = copy.copy(self)
        merged._take(pooled(self._fit, other._fit, self._fitted_with, self._names))
        return merged

    def _training_rows(
        self, X: ArrayLike, sample_weight: ArrayLike | None, reset: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        rows = self._validated(X, reset, least=1 if reset else 0)
        if sample_weight is None:
            return rows, None
        return rows, to_numpy(as_weights(sample_weight, len(rows)))


def _saved(fit: Fit) -> dict[str, Any]:
    return {field.name: getattr(fit, field.name) for field in dataclasses.fields(fit)}


def _copies(rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
    """An index that takes each row as many times as its weight."""
    if weights is None:
        return None
    if (weights % 1).any():
        raise ValueError("A robust fit repeats each row by its weight: use whole numbers.")
    check_fits((int(weights.sum()), rows.shape[1]), "The repeated rows", "Use smaller weights.")
    return np.repeat(np.arange(len(rows)), weights.astype(int))
