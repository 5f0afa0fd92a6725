"""Features that hold along the geodesic from a source domain's subspace to a target's."""

from typing import ClassVar, Literal, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, validate_data

from covgeo._arrays.checks import check_count
from covgeo._arrays.coercion import Array, ArrayLike
from covgeo.estimators._base import Estimator, fields, fits
from covgeo.estimators._linear_map import (
    LinearMap,
    check_columns,
    labelled_rows,
    rounding_of,
    training_rows,
)
from covgeo.estimators._transfer.callers import (
    HOW_TO_ROUTE,
    refuse_mask_as_class,
    refuse_skipped_steps,
)
from covgeo.estimators._transfer.sample_domain import apart, is_masked
from covgeo.grassmann._engine import (
    FULL_DISAGREEMENT,
    Arc,
    above_rounding,
    check_ranks,
    check_same_features,
    disagreement_curve,
    pca_basis,
    pls_basis,
)

USUAL_DIMENSION = 20
_LARGEST_AUTO = 100


class _Flow(LinearMap):
    __metadata_request__fit: ClassVar = {"X_target": True, "sample_domain": True}

    _fields = fields("components_", "n_components_", "angles_", columns="_columns")

    n_components: int | Literal["auto"] | None

    @fits
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        X_target: ArrayLike | None = None,
        *,
        sample_domain: ArrayLike | None = None,
    ) -> Self:
        """Learn the flow from a source domain to a target.

        Parameters
        ----------
        X : array of shape (n, D)
            Rows of the source.
        y : array of shape (n,), optional
            Their classes, which only PLS needs.
        X_target : array of shape (m, D)
            Rows of the target. The columns of data frames must agree in name and order.
        sample_domain : array of shape (n,), optional
            In place of `X_target`: X holds both domains, and this is negative for the rows of the
            target. Their labels are ignored, and by convention are -1.

        Returns
        -------
        self
        """
        if sample_domain is not None:
            X, y, X_target = unlabelled_target(self, X, y, sample_domain, X_target)
        self._learn(X, y, X_target)
        return self

    def _learn(self, X: Array, y: Array, X_target: Array) -> None:
        raise NotImplementedError

    def _fit_arc(
        self, X: Array, y: Array, X_target: Array, source_basis: str = "pca"
    ) -> tuple[Arc, np.ndarray, np.ndarray, np.ndarray | None]:
        """The geodesic, and the validated source, target and class codes that it came from."""
        if self._uses_labels():
            source, _, codes = labelled_rows(self, X, y)
        else:
            source, codes = training_rows(self, X, least=2), None
        target = target_rows(self, source, X_target)

        wanted = self.n_components
        if wanted is None or wanted == "auto":
            least, most = 1, _LARGEST_AUTO if wanted else USUAL_DIMENSION
            # Wider than half the space, any two subspaces meet, and at its full width they agree.
            most = min(most, max(source.shape[1] // 2, 1))
        else:
            check_count(wanted, "n_components, if not None or 'auto',")
            least = most = wanted
        end = above_rounding(target, pca_basis(target, most), rounding_of(X_target))
        if wanted == "auto" or source_basis == "pca":
            start = above_rounding(source, pca_basis(source, most), rounding_of(X))
        if wanted == "auto":
            check_ranks(least, "n_components", source=start, target=end)
            most = _first_full_disagreement(source, target, start, end)
        if codes is not None and source_basis == "pls":
            start = above_rounding(source, pls_basis(source, codes, most), rounding_of(X))
        check_ranks(least, "n_components", source=start, target=end)

        self.n_components_ = d = min(most, start.shape[1], end.shape[1])
        arc = Arc.between(start[:, :d], end[:, :d])
        self.angles_ = arc.angles[0]
        return arc, source, target, codes

    def _uses_labels(self) -> bool:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._uses_labels()
        return tags


class GeodesicFlowKernel(_Flow):
    """Features whose inner products are the geodesic flow kernel, for rows of either domain.

    It does not centre them: to remove a shift of the mean, standardise each domain on its own.

    Parameters
    ----------
    n_components : int, "auto" or None, default None
        The dimension d of the subspaces. None takes 20, or fewer if the ranks or half the features
        are fewer. "auto" takes the first d, up to 100, whose subspace disagreement reaches 0.995,
        which is the paper's rule and a weak one.
    source_basis : {"pca", "pls"}, default "pca"
        PLS takes the directions that covary with the source's classes.

    Attributes
    ----------
    components_ : array of shape (2d, D)
    n_components_ : int
    angles_ : array of shape (d,)
        The ascending principal angles in radians. If all are small, the domains hardly differ but
        in mean or scale.

    Notes
    -----
    The kernel is k(x, y) = xᵀ G y with G = ∫₀¹ Φ(t) Φ(t)ᵀ dt, the mean projector on the subspaces
    Φ(t) along the geodesic from the source's to the target's.

    References
    ----------
    Gong, Shi, Sha and Grauman (2012). Geodesic flow kernel for unsupervised domain adaptation.
    https://doi.org/10.1109/CVPR.2012.6247911

    Examples
    --------
    >>> source, target = np.random.default_rng(0).normal(size=(2, 50, 8))
    >>> GeodesicFlowKernel(3).fit(source, X_target=target).transform(target).shape
    (50, 6)
    """

    def __init__(
        self,
        n_components: int | Literal["auto"] | None = None,
        source_basis: Literal["pca", "pls"] = "pca",
    ) -> None:
        self.n_components = n_components
        self.source_basis = source_basis

    def _learn(self, X: Array, y: Array, X_target: Array) -> None:
        if self.source_basis not in ("pca", "pls"):
            raise ValueError(f"source_basis must be 'pca' or 'pls', not {self.source_basis!r}.")
        arc, *_ = self._fit_arc(X, y, X_target, self.source_basis)
        self.components_ = arc.flow_factor().T.copy()

    def kernel(self, X: ArrayLike, Y: ArrayLike | None = None) -> np.ndarray:
        """Evaluate the kernel, as in ``SVC(kernel=flow.kernel)``.

        Parameters
        ----------
        X : array of shape (n, D)
        Y : array of shape (m, D), optional
            The default is X.

        Returns
        -------
        array of shape (n, m)
        """
        features = self._mapped(X)
        return features @ (features if Y is None else self._mapped(Y)).T

    def _uses_labels(self) -> bool:
        return self.source_basis == "pls"


class SampledGeodesicFlow(_Flow):
    """Projections on subspaces along the geodesic from a source to a target, side by side.

    Parameters
    ----------
    n_components : int, "auto" or None, default None
        The dimension d of the subspaces, as in `GeodesicFlowKernel`.
    n_subspaces : int, default 10
        They are evenly spaced and include both ends.
    n_outputs : int, optional
        Reduce the ``n_subspaces * d`` features, whose rank is at most 2d, to this many.
    reduction : {"pca", "pls"}, default "pca"
        PCA of both domains, or PLS of the labelled source.

    Attributes
    ----------
    components_ : array of shape (features, D)
    n_components_ : int
    angles_ : array of shape (d,)
        The ascending principal angles in radians.

    Notes
    -----
    Before any reduction, a row x becomes [xᵀΦ(0), ..., xᵀΦ(1)], for the bases Φ(t) of the geodesic.

    References
    ----------
    Gopalan, Li and Chellappa (2011). Domain adaptation for object recognition: an unsupervised
    approach. https://doi.org/10.1109/ICCV.2011.6126344

    Examples
    --------
    >>> source, target = np.random.default_rng(0).normal(size=(2, 50, 8))
    >>> SampledGeodesicFlow(3).fit(source, X_target=target).transform(target).shape
    (50, 30)
    """

    def __init__(
        self,
        n_components: int | Literal["auto"] | None = None,
        *,
        n_subspaces: int = 10,
        n_outputs: int | None = None,
        reduction: Literal["pca", "pls"] = "pca",
    ) -> None:
        self.n_components = n_components
        self.n_subspaces = n_subspaces
        self.n_outputs = n_outputs
        self.reduction = reduction

    def _learn(self, X: Array, y: Array, X_target: Array) -> None:
        check_count(self.n_subspaces, "n_subspaces", least=2)
        if self.n_outputs is not None:
            check_count(self.n_outputs, "n_outputs")
        if self.reduction not in ("pca", "pls"):
            raise ValueError(f"reduction must be 'pca' or 'pls', not {self.reduction!r}.")
        arc, source, target, codes = self._fit_arc(X, y, X_target)
        samples = np.hstack([arc.at(t) for t in np.linspace(0, 1, self.n_subspaces)])
        if self.n_outputs is not None:
            if codes is not None and self.reduction == "pls":
                kept = pls_basis(source @ samples, codes, self.n_outputs)
            else:
                kept = pca_basis(np.vstack([source @ samples, target @ samples]), self.n_outputs)
            rounding = max(rounding_of(X), rounding_of(X_target))
            samples = above_rounding(np.vstack([source, target]), samples @ kept, rounding)
            check_ranks(self.n_outputs, "n_outputs", flow=samples)
        self.components_ = samples.T.copy()

    def _uses_labels(self) -> bool:
        return self.reduction == "pls" and self.n_outputs is not None


def unlabelled_target(
    estimator: Estimator, X: Array, y: Array, sample_domain: ArrayLike, X_target: Array
) -> tuple[Array, Array, Array]:
    """The source's rows and labels, and the target's rows."""
    X, y, X_target, unused = apart(X, y, sample_domain, X_target)
    if unused is not None and is_masked(unused).any():
        refuse_mask_as_class(estimator)
    return X, y, X_target


def target_rows(estimator: Estimator, source: np.ndarray, X_target: Array) -> np.ndarray:
    """The target in float64, once the source has been validated."""
    if X_target is None:
        raise ValueError(
            f"{type(estimator).__name__} needs unlabelled rows of the target domain. Call "
            "fit(X, y, X_target=...), or as a Pipeline's first step, fit(X, y, "
            f"stepname__X_target=...). After other steps: {HOW_TO_ROUTE}"
        )
    refuse_skipped_steps(estimator, X_target)
    target = check_array(X_target, dtype=np.float64, input_name="X_target")
    check_same_features(source, target)
    if hasattr(X_target, "columns") and hasattr(estimator, "feature_names_in_"):
        validate_data(estimator, X_target, reset=False, skip_check_array=True)
    check_columns(estimator, X_target, "X_target")
    return target


def _first_full_disagreement(
    source: np.ndarray, target: np.ndarray, start: np.ndarray, end: np.ndarray
) -> int:
    width = min(start.shape[1], end.shape[1])
    full = disagreement_curve(source, target, start[:, :width], end[:, :width]) >= FULL_DISAGREEMENT
    return int(full.argmax()) + 1 if full.any() else len(full)
