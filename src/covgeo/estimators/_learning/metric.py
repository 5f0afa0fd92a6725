"""What the learned metrics share: a `fit` that takes classes or pairs."""

from typing import Self

import numpy as np
from sklearn.utils import Tags

from covgeo._arrays.checks import check_count
from covgeo._arrays.coercion import ArrayLike
from covgeo.estimators._base import fits
from covgeo.estimators._learning.supervision import ByClasses, ByPairs, Supervision
from covgeo.estimators._linear_map import LinearMap, labelled_rows, rounding_of, training_rows


class LearnedMetric(LinearMap):
    """A Mahalanobis distance |Wᵀ(x - y)| that brings must-link pairs close."""

    n_components: int | None

    @fits
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        must_link: ArrayLike | None = None,
        cannot_link: ArrayLike | None = None,
    ) -> Self:
        """Learn from the classes of rows, or from two kinds of pairs instead.

        Parameters
        ----------
        X : array of shape (n, D)
        y : array of shape (n,), optional
            All pairs within a class must link, and all others cannot.
        must_link, cannot_link : integer arrays of shape (pairs, 2), optional
            Row numbers of X, from 0. A pair that is listed twice counts twice.

        Returns
        -------
        self
        """
        if self.n_components is not None:
            check_count(self.n_components, "n_components, if not None,")
        supervision: Supervision
        if must_link is None and cannot_link is None:
            rows, classes, codes = labelled_rows(self, X, y)
            if len(classes) == len(rows):
                raise ValueError("No two rows share a class. Give some class a second row.")
            supervision = ByClasses(codes)
        elif y is not None or must_link is None or cannot_link is None:
            raise ValueError("Give either the classes y, or both must_link and cannot_link.")
        else:
            rows = training_rows(self, X)
            supervision = ByPairs(must_link, cannot_link, len(rows))
        self._learn(rows, rounding_of(X), supervision)
        return self

    def _learn(self, X: np.ndarray, rounding: float, supervision: Supervision) -> None:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def unturned(X: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """The axes of the columns that vary, if they span the same as the basis `whole`.

    Counts and grades give many equal distances. A rotation would reorder those neighbours by its
    rounding, which can cost 3-NN several points.
    """
    (varying,) = np.ptp(X, axis=0).nonzero()
    if len(varying) != whole.shape[1]:
        return whole
    return (np.arange(X.shape[1])[:, None] == varying).astype(float)
