"""Matrices as coordinates in a tangent space, and back."""

from typing import Any, Self

import numpy as np

from covgeo._arrays.checks import as_square, finite, symmetrized
from covgeo._arrays.coercion import Array
from covgeo._linalg.vectorization import ComplexRows, complex_rows
from covgeo._runtime.tiles import in_tiles, matrix_tiles
from covgeo.spd._cone import TOO_FAR, check_cone, errors_of_the_whole
from covgeo.spd._forms import AnyPoints, HermitianPoints, form_of
from covgeo.spd.metrics._averaging import TOO_UNLIKE
from covgeo.spd.metrics._divergence import Divergence
from covgeo.spd.metrics._registry import riemannian


class Tangent:
    """Coordinates at `reference` whose length is the distance from it.

    At a complex reference there are n² of them, laid out as `ComplexRows`.
    """

    def __init__(self, metric: str | Divergence, reference: Array, frame: Any = None) -> None:
        self.metric, self.reference = riemannian(metric, "tangent space"), reference
        self._form = form_of(self.metric, reference)
        if frame is None:
            base = self._form.factor(*as_square(reference, "reference_"))
            frame = self.metric._tangent_frame(base)
        self._frame = frame

    @classmethod
    def at_mean(cls, metric: str | Divergence, X: AnyPoints, weights: Array) -> tuple[Self, Array]:
        """The tangent space at the mean of X, and the coordinates of X in it."""
        geometry = riemannian(metric, "tangent space")
        form = form_of(geometry, X)
        points = geometry._prepare(form.points(X))
        reference, frame, features = geometry._tangent_at_mean(points, weights)
        if not form.hermitian:
            return cls(geometry, reference, frame), finite(features, "A coordinate")
        # The frame is made anew from the complex mean, as it will be after a load.
        space = cls(geometry, check_cone(form.matrices(reference), "The mean", TOO_UNLIKE))
        return space, finite(space._rows.merged(features), "A coordinate")

    def features(self, X: AnyPoints) -> Array:
        if isinstance(X, HermitianPoints) and not self._form.hermitian:
            raise ValueError(
                "X is complex, but this tangent space was fitted on real matrices and has no "
                "coordinates for imaginary parts. Fit it on complex matrices."
            )
        features = self.metric._tangent_features(self._form.points(X), self._frame)
        features = self._rows.merged(features) if self._form.hermitian else features
        return finite(features, "A coordinate")

    @np.errstate(all="ignore")
    def matrices(self, features: Array) -> Array:
        def tile(part: slice) -> Array:
            rows = self._rows.doubled(features[part]) if self._form.hermitian else features[part]
            found = self.metric._from_tangent_features(rows, self._frame)
            return self._form.matrices(symmetrized(found))

        parts = matrix_tiles(self.reference[None], len(features))
        with errors_of_the_whole(lambda: tile(slice(None))):
            matrices = in_tiles(tile, parts, features)
        return check_cone(matrices, "result", TOO_FAR)

    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each coordinate: its row, its column, and whether it is an imaginary part."""
        n = len(self.reference)
        places = real = self.metric._layout(n).kept
        if self._form.hermitian:
            places = np.concat([real, real[real % (n + 1) > 0]])
        return *np.divmod(places, n), np.arange(len(places)) >= len(real)

    @property
    def _rows(self) -> ComplexRows:
        return complex_rows(self.metric._layout, len(self.reference))
