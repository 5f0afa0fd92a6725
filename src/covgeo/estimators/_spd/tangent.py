"""SPD matrices as vectors that any scikit-learn model can take."""

from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from covgeo._arrays.checks import as_finite
from covgeo._arrays.coercion import ArrayLike
from covgeo._arrays.columns import Names, names_of
from covgeo.estimators._base import fields, fits
from covgeo.estimators._channels import check_names
from covgeo.estimators._matrices import StackEstimator, on_host
from covgeo.estimators._spd.patterns import Scatter, spatial_patterns
from covgeo.spd import Divergence, _engine
from covgeo.spd._engine import shares


class TangentSpace(TransformerMixin, StackEstimator):
    """Coordinates at the mean of the matrices, whose length is the distance from that mean.

    Parameters
    ----------
    metric : str or Metric, default "airm"

    Attributes
    ----------
    reference_ : array of shape (n, n)
        The mean M.

    Notes
    -----
    There are n(n + 1)/2 coordinates, or n² for Hermitian matrices and for a `FlatMetric` of your
    own. Under AIRM they are the upper triangle by rows of log(M^-½ X M^-½), with the off-diagonal
    entries times √2, as in pyRiemann. Under a flat metric they are chart(X) - chart(M), and keep
    all distances. A Hermitian matrix's imaginary parts follow its real ones.

    For `patterns`, the model keeps the training set's coordinates in memory, or their covariance
    once that is smaller. `covgeo.save` writes neither.

    References
    ----------
    Barachant, Bonnet, Congedo and Jutten (2012). Multiclass brain-computer interface
    classification by Riemannian geometry. https://doi.org/10.1109/TBME.2011.2172210

    Examples
    --------
    >>> TangentSpace().fit_transform([[[1.0]], [[np.e**2]]]).round(9)
    array([[-1.],
           [ 1.]])
    """

    _fields = fields("reference_", scatter="_scatter")

    def __init__(self, metric: str | Divergence = "airm") -> None:
        self.metric = metric

    @fits
    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Take the mean as the reference.

        Parameters
        ----------
        X : array of shape (N, n, n)
        y : ignored
        sample_weight : array of shape (N,), optional

        Returns
        -------
        self
        """
        self._fit(X, sample_weight)
        return self

    @fits
    def fit_transform(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """`fit` and `transform`, factoring and embedding each matrix once.

        Parameters
        ----------
        X : array of shape (N, n, n)
        y : ignored
        sample_weight : array of shape (N,), optional

        Returns
        -------
        array of shape (N, features)
        """
        features = self._fit(X, sample_weight)
        if (features[-1] == features[0]).all() and (features == features[0]).all():
            raise ValueError(
                "X holds only one sample, or copies of it. It is its own mean, so its coordinates "
                "would be zero. Call fit on the training matrices, and transform on this one."
            )
        return features

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Find the coordinates of matrices.

        Parameters
        ----------
        X : array of shape (N, n, n)

        Returns
        -------
        array of shape (N, features)
        """
        points = self._new_points(X)
        return self._tangent.features(points)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Find the matrices that have these coordinates.

        Parameters
        ----------
        X : array of shape (N, features)

        Returns
        -------
        array of shape (N, n, n)
        """
        check_is_fitted(self)
        features = check_array(on_host(X), dtype=np.float64)
        self._check_features(features.shape[1], names_of(X), "X")
        return self._tangent.matrices(features)

    def patterns(
        self, coef: ArrayLike, *, X: ArrayLike | None = None, return_strengths: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Turn a linear model on these coordinates into spatial patterns.

        Parameters
        ----------
        coef : array of shape (features,) or (models, features)
            The weights, such as a classifier's ``coef_``. If a scaler came before the classifier,
            divide them by its ``scale_``.
        X : array of shape (N, n, n), optional
            The matrices on which to interpret the model. The default is the training set, which a
            model that was loaded from a file no longer has.
        return_strengths : bool, default False

        Returns
        -------
        patterns : array of shape (n, n) or (models, n, n)
            Each row is how one source appears on the channels, in the signals' units. The source
            that changes most with the model's score comes first.
        strengths : array of shape (n,) or (models, n)
            If asked for: the change in each source's log-variance as the score rises by one
            standard deviation.

        Notes
        -----
        The weights w times the covariance Σ of the training coordinates are the direction in which
        the data move with the score. With C the matrix in that direction, the filters v solve
        C v = λ M v with vᵀM v = 1, and the patterns are M v.

        References
        ----------
        Haufe et al. (2014). On the interpretation of weight vectors of linear models in
        multivariate neuroimaging. https://doi.org/10.1016/j.neuroimage.2013.10.067

        Xu, Grosse-Wentrup and Jayaram (2020). Tangent space spatial filters for interpretable and
        efficient Riemannian classification. https://arxiv.org/abs/1909.10567
        """
        check_is_fitted(self)
        if X is not None:
            rows = self._tangent.features(points := self._new_points(X))
            scatter = Scatter.of(rows - rows.mean(axis=0), shares(None, points))
        elif hasattr(self, "_scatter"):
            scatter = Scatter(*self._scatter)
        else:
            raise ValueError("A saved model holds no trials, and patterns need some. Give X=.")
        weights = as_finite(on_host(coef), "coef")
        if weights.ndim not in (1, 2):
            raise ValueError(
                f"coef must be (features,) or (models, features), not {weights.shape}."
            )
        self._check_features(weights.shape[-1], names_of(coef), "coef")
        activations = scatter.activations(np.atleast_2d(weights))
        patterns, strengths = spatial_patterns(self._tangent, activations)
        if weights.ndim == 1:
            patterns, strengths = patterns[0], strengths[0]
        return (patterns, strengths) if return_strengths else patterns

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Name each coordinate by its pair of channels, as in "C3*C4".

        Parameters
        ----------
        input_features : array of shape (n,), optional
            The names of the channels, which a pipeline passes on. The default is those seen in
            `fit`. Where none are known, the result is tangentspace0, tangentspace1 and so on.

        Returns
        -------
        array of shape (features,)
        """
        if (channels := self._names_in(input_features)) is None:
            return np.array([f"tangentspace{k}" for k in range(self._n_features_out)], object)
        names = [
            f"{channels[i]}*{channels[j]}{' (imaginary)' if imaginary else ''}"
            for i, j, imaginary in zip(*self._tangent.entries(), strict=True)
        ]
        return np.array(names, object)

    @property
    def _n_features_out(self) -> int:
        return len(self._tangent.entries()[0])

    def _check_features(self, count: int, labels: Names, name: str) -> None:
        if count != (expected := self._n_features_out):
            raise ValueError(f"{name} has {count} features, but this space has {expected}.")
        # Labels of the user's own say nothing about the order.
        if labels is not None and set(labels) & set(own := self.get_feature_names_out()):
            check_names(labels, own, name, "this space has")

    def _fit(self, X: ArrayLike, sample_weight: ArrayLike | None) -> np.ndarray:
        points = self._training_points(X)
        weights = shares(on_host(sample_weight), points)
        self._tangent, features = _engine.Tangent.at_mean(self.metric, points, weights)
        self.reference_, self._scatter = self._tangent.reference, Scatter.of(features, weights)
        return features

    def _state(self) -> dict[str, Any]:
        state = super()._state()
        state["fitted"].pop("scatter", None)  # a person's trials could be rebuilt from it
        return state

    def _ready(self) -> None:
        if not hasattr(self, "_tangent"):  # after a load
            self._tangent = _engine.Tangent(self._fitted_with.metric, self.reference_)
        _engine.ready(self._tangent.metric, self.n_features_in_)
