"""A bounded sample of the good images, and which of them show the same part.

An image's own distance is far too small to set a threshold with. So is its leave-one-out distance
if the same part was photographed twice, since the other shot stays behind to explain it.
"""

import hashlib
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from covgeo._errors import spelled

Group = Sequence[int]  # an image to score, then the others that are held out with it

# Set on magnetic tiles shot at up to six exposures, against bottles and rotated parts shot once.
_ALIKE, _APART = 0.5, 2
_MOST_SHOTS, _FEWEST_PARTS = 8, 6
MOST_TURNED = 25  # images that are also learned at other angles: 200 views


class Example(NamedTuple):
    """A hash of one image's pixels, and its features `(height, width, features)`.

    `turned` has the patches `(count, features)` of its views at other angles or, until a fit knows
    that they are needed, a function that gives them. The thumbnail is for PaDiM's check of the
    alignment, and is not saved.
    """

    key: int
    features: np.ndarray
    name: str
    turned: Any = ()
    thumbnail: np.ndarray | None = None


Sample = tuple[Example, ...]


def key_of(pixels: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:6])


def smallest(examples: Sample, count: int) -> Sample:
    """Those with the smallest keys: a uniform sample, whatever the order, splits and merges."""
    kept = sorted(examples, key=lambda example: example.key)[:count]
    return (*kept[:MOST_TURNED], *(each._replace(turned=()) for each in kept[MOST_TURNED:]))


def with_views(sample: Sample) -> Sample:
    return tuple(
        each._replace(turned=each.turned()) if callable(each.turned) else each for each in sample
    )


def copies(sample: Sample) -> list[list[int]]:
    """For each different image, the places where the sample holds it."""
    places: dict[int, list[int]] = {}
    for place, example in enumerate(sample):
        places.setdefault(example.key, []).append(place)
    return list(places.values())


def groups_of(sample: Sample, without: Sequence[int], group_repeats: bool) -> Sequence[Group]:
    """For each different image, its copies and, if `group_repeats`, the other shots of its part."""
    images = [places for places in copies(sample) if places[0] not in without]
    if not group_repeats:
        return images
    shots = _repeats([sample[first].features for first, *_ in images])
    if not without and (repeats := sum(len(part) > 1 for part in shots)):
        logging.getLogger("covgeo").warning(
            f"{repeats} of {len(shots)} good images look like repeated shots of a part, and were "
            "held out together, which raises the threshold. If each image shows another part, "
            f"use {spelled('group_repeats', 'group_repeats=False')}."
        )
    return [[place for shot in part for place in images[shot]] for part in shots]


def _repeats(features: Sequence[np.ndarray]) -> list[Group]:
    """For each image `(height, width, features)`, itself and any other shots of the same part.

    Shots are a few images whose deviations from the mean image have a cosine above `_ALIKE`, with
    1 - cosine `_APART` times as large for every other image. That gap tells them from similar
    poses, and their small number tells them from a variant of the product.
    """
    products = np.zeros((len(features), len(features)))
    for row in range(len(features[0])):
        deviations = np.array([image[row].ravel() for image in features], np.float64)
        deviations -= deviations.mean(axis=0)
        products += deviations @ deviations.T
    lengths = np.sqrt(products.diagonal().clip(min=1e-100))
    most = min(_MOST_SHOTS, len(features) // _FEWEST_PARTS)
    groups: list[Group] = []
    for image, cosines in enumerate(products / lengths / lengths[:, None]):
        others = np.argsort(-cosines, kind="stable")
        others = others[others != image][:most]
        gaps = (1 - cosines[others]).clip(min=1e-6)  # near copies differ by rounding only
        ends = np.flatnonzero((gaps[:-1] < 1 - _ALIKE) & (gaps[1:] > _APART * gaps[:-1]))
        groups.append([image, *others[: ends.max(initial=-1) + 1]])
    return groups
