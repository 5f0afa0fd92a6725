"""Whether images show their part in the same place, judged from pixels and so for any backbone."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter, rotate

from covgeo._errors import spelled, warn
from covgeo.vision._images import resampled

_SIDE, _COMPARED = 64, 20
# Two bottles in a fixture correlate 0.97, or 0.76 and 0.41 if moved by up to 4 and 8 pixels in 256.
_ALIKE = 0.5
_SAME_PLACE = 0.95
# The best shift and turn leave 0.2 of the difference between loose screws, and 0.8 for textures.
_LEFT = 0.5


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """An image's coarse edges, without its lighting, as an array of length 1 (or 0 if blank)."""
    grey = resampled(pixels.mean(axis=-1), _SIDE, _SIDE)
    edges = gaussian_filter(grey, 0.5) - gaussian_filter(grey, 4)
    return edges / (np.linalg.norm(edges) or 1)


def check_alignment(thumbnails: Sequence[np.ndarray]) -> None:
    """Refuse images that match each other only once they are shifted or turned."""
    images = np.array(thumbnails[:_COMPARED])
    others = np.roll(images, 1, axis=0)
    likeness = (images * others).sum(axis=(1, 2))
    if np.median(likeness) >= _ALIKE:
        return
    spectra = np.fft.rfft2(others).conj()
    turned = (rotate(images, angle, (1, 2), reshape=False, order=1) for angle in range(0, 360, 10))
    overlaps = [np.fft.irfft2(np.fft.rfft2(each) * spectra).max(axis=(1, 2)) for each in turned]
    moved = 1 - np.max(overlaps, axis=0) < _LEFT * (1 - likeness)
    # PaDiM can learn a few fixed places, and then each image has another in its own place.
    nearest = np.sort(np.tensordot(images, images, ((1, 2), (1, 2))))[:, -2]
    mixture = spelled("mixture", "PatchMixture")
    if moved.mean() > 0.5 and np.median(nearest) < _SAME_PLACE:
        raise ValueError(
            "The good parts are not aligned: they move or turn from one image to the next. PaDiM "
            "compares each position with the same position in the others, so it would miss "
            f"defects. Use {mixture}, which needs no alignment, or "
            f"{spelled('pooled', 'pooled=True')}."
        )
    warn(
        "The good images differ in their layout, as textures and mixed products do. On such images "
        f"the mixture ({mixture}) usually finds more defects than PaDiM."
    )
