"""Folders laid out like MVTec AD, and how well scores agree with the truth that they hold.

part/train/good/    part/test/good/    part/test/KIND/    part/ground_truth/KIND/NAME_mask.png
"""

import logging
import os
from pathlib import Path

import numpy as np

from covgeo._errors import warn
from covgeo.vision._defects import Levels
from covgeo.vision._framing import read_mask
from covgeo.vision._images import Page, UnreadableImageError, resampled

# A positive float32 sorts as its bits do. Without the last 12, its bin is 0.05% wide at any scale.
_DROPPED_BITS = 12


def split_of(folder: Path, split: str) -> Path:
    """The "train" or "test" images of a whole data set, or else the folder itself."""
    chosen = _child(folder, split)
    if not all(_child(_child(folder, each), "good").is_dir() for each in ("train", "test")):
        return folder
    logging.getLogger("covgeo").info("Using %s, since %s is a whole data set.", chosen, folder)
    return chosen


def _child(folder: Path, name: str) -> Path:
    """The entry of that name in any letter case. It may not exist."""
    entries = folder.iterdir() if folder.is_dir() else ()
    return next((entry for entry in entries if entry.name.lower() == name), folder / name)


class Evaluation:
    """Image and pixel AUROC over the sub-folders of `folder`, if one of them is named good.

    Pixels are counted in bins, so memory stays constant.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._good = _child(folder, "good")
        self._masks = _child(Path(os.path.abspath(folder)).parent, "ground_truth")
        self._labels: list[bool] = []
        self._scores: list[float] = []
        self._counts = np.zeros((2, 2 ** (31 - _DROPPED_BITS)), np.int64)
        self._has_masks = self._masks.is_dir()

    def add(self, source: Path | Page, levels: Levels) -> bool | None:
        """Count an image, and return its label if it has one."""
        path = Path(source)
        if path.parent == self._folder or not self._good.is_dir():
            return None
        flawed = self._good not in path.parents
        self._labels.append(flawed)
        self._scores.append(levels.score)
        self._has_masks &= not isinstance(source, Page)  # a mask does not say which page it shows
        if self._has_masks:
            self._count_pixels(path, flawed, levels.values)
        return flawed

    def _count_pixels(self, path: Path, flawed: bool, levels: np.ndarray) -> None:
        try:
            mask = self._mask_of(path) if flawed else np.zeros(levels.shape, bool)
        except UnreadableImageError as error:
            warn(f"{error} Pixel AUROC needs every mask, so it is left out.")
            self._has_masks = False
            return
        if mask.size > levels.size:
            mask = resampled(mask, *levels.shape) > 0.5
        bins = resampled(levels, *mask.shape).view(np.int32) >> _DROPPED_BITS
        seen = bins > 0  # the map is zero where nothing is inspected
        for counts, chosen in zip(
            self._counts, (bins[seen & ~mask], bins[seen & mask]), strict=True
        ):
            found = np.bincount(chosen)
            counts[: len(found)] += found

    def _mask_of(self, path: Path) -> np.ndarray:
        twin = self._masks / path.relative_to(self._folder)
        names = [twin.with_name(f"{path.stem}{end}") for end in ("_mask.png", ".png", path.suffix)]
        return read_mask(next(filter(Path.exists, names), names[0]))

    def aurocs(self) -> dict[str, float]:
        """Those of "image_auroc" and "pixel_auroc" for which both good and flawed were seen."""
        if not self._labels:
            return {}
        from sklearn.metrics import roc_auc_score  # slow to import, and a line has no labels

        found = {}
        if len(set(self._labels)) == 2:
            found["image_auroc"] = float(roc_auc_score(self._labels, self._scores))
        if self._has_masks and self._counts.any(axis=1).all():
            labels, bins = self._counts.nonzero()
            weights = self._counts[labels, bins]
            found["pixel_auroc"] = float(roc_auc_score(labels, bins, sample_weight=weights))
        return found
