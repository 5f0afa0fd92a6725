"""A projection of a backbone's channels to a short vector, the same on every machine."""

import hashlib
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

Backbone: TypeAlias = str | os.PathLike[str] | Callable[..., Any]
Scaling = tuple[tuple[float, ...], tuple[float, ...]]  # the means and deviations of R, G and B
IMAGENET: Scaling = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def name_of(backbone: Backbone | None) -> str:
    return "your own extractor" if backbone is None or callable(backbone) else str(backbone)


class FeatureSpace(NamedTuple):
    """A channel projection, and the features that it gives for a fixed test card.

    Neither depends on the training images, so two machines with the same settings arrive at the
    same space without talking to each other. The card's features identify the backbone by what it
    computes, wherever it is stored and whichever version of a library runs it.
    """

    projection: np.ndarray
    card: np.ndarray
    scaling: Scaling

    @classmethod
    def of(cls, card: np.ndarray, n_features: int, seed: int, scaling: Scaling) -> Self:
        """The space of a backbone that gives these channels for the test card."""
        if not card.any():
            raise ValueError("The backbone returned nothing but zeros.")
        projection = _projection(card.shape[-1], n_features, seed)
        return cls(projection, card @ projection, scaling)

    @property
    def unit(self) -> float:
        """The mean square of a feature, which makes the ridge free of the backbone's units."""
        return float(np.mean(np.square(self.card, dtype=np.float64)))

    def comes_from(self, card: np.ndarray) -> bool:
        return card.shape[-1] == len(self.projection) and self.has(card @ self.projection)

    def has(self, card: np.ndarray) -> bool:
        # Processors differ by 1e-6, and a GPU's TF32 by 1e-3. Other weights differ by about 1.
        if card.shape != self.card.shape:
            return False
        return float(np.mean(np.square(card - self.card, dtype=np.float64))) <= 1e-4 * self.unit


def _projection(channels: int, n_features: int, seed: int) -> np.ndarray:
    """Random orthonormal directions. Unlike a draw of channels, they hear every channel."""
    if channels <= n_features:
        return np.eye(channels, dtype=np.float32)
    basis, triangle = np.linalg.qr(_noise(f"projection {seed}", channels, n_features) - 127.5)
    return (basis * np.sign(np.diag(triangle))).astype(np.float32)  # signs vary with the LAPACK


def card_of(height: int, width: int) -> np.ndarray:
    """The test card: coloured squares of three sizes, laid over each other."""
    cells = [[np.arange(side) * count // side for side in (height, width)] for count in (4, 16, 64)]
    squares = [_noise("card", 64, 64, 3)[np.ix_(*cell)] for cell in cells]
    return np.array(squares, np.float32).mean(axis=0) / 255


def _noise(label: str, *shape: int) -> np.ndarray:
    """Uniform bytes from a hash. NumPy does not promise that its generators stay the same."""
    stream = hashlib.shake_128(label.encode()).digest(math.prod(shape))
    return np.frombuffer(stream, np.uint8).reshape(shape)
