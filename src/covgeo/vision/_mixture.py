"""PatchMixture: Gaussians for kinds of patch, wherever in the image they lie."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from covgeo._arrays.memory import check_fits
from covgeo._runtime.pool import spans
from covgeo.vision._features import Backbone
from covgeo.vision._framing import TURNS, Framing
from covgeo.vision._images import Source
from covgeo.vision._inspector import HeldOut, Inspector
from covgeo.vision._local_gaussians import LocalGaussians, folds
from covgeo.vision._migrations import mixture_1_to_2
from covgeo.vision._sample import MOST_TURNED, Example, Group, Sample, copies, key_of
from covgeo.vision._settings import Settings

_USUAL = 0.9  # the share of good images whose median distance is taken off their score in full
_FEW = 10  # images: so few that they seldom hold the defect of the one that is scored
_TOGETHER = 2**14  # patches that are measured at a time
FAINT = 0.01  # of a distance stays in the map, where only what is not inspected is zero


class PatchMixture(Inspector):
    """Find defects on parts in any position, and on textures, after seeing good ones only.

    A pretrained network describes each patch of an image. The good patches are clustered, each
    cluster gets a Gaussian, and a new patch is measured against the nearest of them. The model
    learns from a uniform sample of up to 200 images, so its memory is bounded. `a + b` is the model
    of both sets of images, and `covgeo.save` writes a model to a file.

    `images` is as for `PaDiM`: a folder, a file, a PIL image, an array `(H, W[, C])`, a tensor
    `(C, H, W)`, or any iterable of single images.

    Parameters
    ----------
    backbone : str, path or callable
        A hub name or a folder for transformers' `AutoBackbone`, or a function as for `PaDiM`.
    layers : sequence of int, optional
        The stages of a named backbone to use. By default the one 7/12 of the way through, and
        the last.
    image_size : int or (int, int)
        The side, or the height and width, that images are scaled to. 224 is several times as fast,
        but misses small defects.
    n_features : int, optional
        The channels are projected to this many. By default 200, fewer beyond 1,024 patches.
    ridge : float
        What is added to each variance, as a share of a feature's mean square.
    false_alarm_rate : float
        The share of good parts that may score above `threshold`.
    group_repeats : bool
        Whether images that look like shots of one part are held out together for the threshold.
    random_state : int
        The seed of the projection and of the clustering. Models merge only if it is the same.
    device : str
        Where torch runs the backbone.
    precision : {"float32", "bfloat16"}
        The backbone's arithmetic. bfloat16 is quicker only on hardware that has it.
    region : (left, top, width, height), optional
        Look at this box of every image, given in the image's own pixels, and at nothing else.
    ignore : image, optional
        A mask of the images' proportions, which is white where nothing is to be looked at.
    tiles : (rows, columns)
        Cut each image into tiles, and scale each of those to `image_size`.
    rotations : bool
        Also learn each good image turned by 45°, 90° and so on, for parts that lie at any angle.
    bits : int, optional
        How many bits the camera uses of 16-bit pixels. By default 12 if the first good image fits
        in that many, and else 16.
    keep_far_out : bool
        Learn even from the good images that stand far out from the others.

    Attributes
    ----------
    count : int
        The number of good images seen.
    good_scores : ndarray of shape (m,)
        The sorted scores of good images, each from a model that has not seen it.
    left_out : list of (name, score)
        The good images that stood far out, and are in neither the model nor the threshold.
    threshold : float
        The score above which a part is rejected. It can be set.
    false_alarm_rate, device, backbone
        These can be set later. A backbone is accepted only if it computes the same features.

    Notes
    -----
    k-means cuts the patches into 128 cells. A cell of n patches with scatter S has the covariance
    ((S + mW) / (n - 1 + m) + εI) / s, where W is the covariance within all cells, m is the number
    of patches in 4 images, and s is the cell's spread as a share of W's, from 0.8 to 1.25. A
    patch's distance is its least Mahalanobis distance from the 3 nearest cells. An image's score
    is the mean of its top 1% of distances, less their median. No more is taken off than for nine
    good images in ten, so that a part which is wrong all over still scores high. The anomaly map
    is the distances less the same, enlarged, blurred and scaled so that its maximum is the score.
    `good_scores` come from 5 refits, each without a fifth of the parts.

    References
    ----------
    The features and the score follow Damm, Laszkiewicz, Lederer and Fischer (2024). AnomalyDINO:
    Boosting Patch-based Few-shot Anomaly Detection with DINOv2. https://arxiv.org/abs/2405.14529

    Examples
    --------
    The mean colours of patches stand in for a pretrained network here. The bar may lie anywhere.

    >>> import torch
    >>> good = np.random.default_rng(0).integers(100, 140, (30, 32, 32, 3), dtype=np.uint8)
    >>> for number, image in enumerate(good):
    ...     image[number : number + 3] += 80
    >>> model = PatchMixture(torch.nn.AvgPool2d(4), image_size=32, group_repeats=False).fit(good)
    >>> stained = good[0].copy()
    >>> stained[8:12, 20:24] = 255, 0, 0
    >>> [each.defective for each in model.inspect([good[15], stained])]
    [False, True]
    """

    _method, _depths = "mixture", (7 / 12, 1.0)
    _doubtful = 3
    _migrations = (mixture_1_to_2,)

    def __init__(
        self,
        backbone: Backbone = "facebook/dinov2-small",
        *,
        layers: Sequence[int] | None = None,
        image_size: int | tuple[int, int] = 448,
        n_features: int | None = None,
        ridge: float = 0.01,
        false_alarm_rate: float = 0.05,
        group_repeats: bool = True,
        random_state: int = 0,
        device: str = "cpu",
        precision: str = "float32",
        region: Sequence[int] | None = None,
        ignore: "Source | None" = None,
        tiles: tuple[int, int] = (1, 1),
        rotations: bool = False,
        bits: int | None = None,
        keep_far_out: bool = False,
    ) -> None:
        settings = Settings.checked(
            layers, n_features, ridge, group_repeats, keep_far_out, random_state, precision
        )
        framing = Framing.checked(image_size, tiles, region, bits, ignore)
        self._rotations = bool(rotations)
        super().__init__(backbone, settings, framing, false_alarm_rate, device)

    @property
    def count(self) -> int:
        """The number of good images seen."""
        return self._summary

    @property
    def _capacity(self) -> int:
        return max(200, math.ceil(2 / self.false_alarm_rate))

    def _n_features(self, positions: int, channels: int) -> int:
        default = int(np.clip(200 * 1024 / positions, 50, 200))  # a sample of 82 MB
        size = min(self._settings.n_features or default, channels)
        images = self._capacity + self._rotations * MOST_TURNED * (TURNS - 1)
        shape = images // 2, math.prod(self._framing.tiles) * positions, size  # float16, 2 copies
        check_fits(shape, "Fitting", "Use fewer tiles, or lower image_size or n_features.")
        return size

    def _empty_summary(self) -> int:
        return 0

    def _updated(self, summary: int, batch: Sample) -> int:
        return summary + len(batch)

    def _features(self, pixels: np.ndarray) -> np.ndarray:
        """In units of the test card, so that float16 holds them whatever the backbone."""
        encoder = self._encoder()
        return (encoder(pixels) / math.sqrt(encoder.space.unit)).astype(np.float16)

    def _example(self, name: str, image: np.ndarray, framing: Framing) -> Example:
        pixels, shape = framing.pixels(image), framing.cut(image).shape
        features = self._features(pixels)

        def turned() -> list[np.ndarray]:
            views = framing.turned(pixels, shape, features.shape)
            return [self._features(view)[real] for view, real in views if real.any()]

        return Example(key_of(pixels), features, name, turned if self._rotations else ())

    @property
    def _seen(self) -> np.ndarray:
        """Which patches count."""
        return self._framing.patches_seen(*self._sample[0].features.shape[:2])

    def _cells(self, places: Iterable[int]) -> LocalGaussians:
        seen, examples = self._seen, [self._sample[place] for place in places]
        views = [view for each in examples for view in (each.features[seen], *each.turned)]
        return LocalGaussians.of(views, self._settings.ridge, self._settings.random_state)

    @cached_property
    def _scorer(self) -> LocalGaussians:
        unused = self._review.unlearned
        return self._cells(first for first, *_ in copies(self._sample) if first not in unused)

    def _held_out(self, groups: Sequence[Group], without: Sequence[int]) -> HeldOut:
        distances: dict[int, np.ndarray] = {}
        for most, fifth in folds(groups, len(self._sample)):
            distances.update(self._distances([p for p in most if p not in without], fifth))
        return self._scored(distances)

    def _suspects(self, groups: Sequence[Group]) -> list[int]:
        """The eighth that score highest against a few images of any other fold."""
        highest: dict[int, float] = {}
        for most, fifth in folds(groups, len(self._sample)):
            distances = dict(self._distances(fifth[:_FEW], most))
            for place, score in self._scored(distances).scores.items():
                highest[place] = max(score, highest.get(place, 0))
        return sorted(highest, key=lambda place: -highest[place])[: math.ceil(len(highest) / 8)]

    def _distances(self, fitted: list[int], tested: list[int]) -> Iterator[tuple[int, np.ndarray]]:
        cells, seen = self._cells(fitted), self._seen
        for span in spans(len(tested), _TOGETHER // seen.size + 1):
            patches = np.stack([self._sample[place].features[seen] for place in tested[span]])
            yield from zip(tested[span], cells.distances(patches), strict=True)

    def _scored(self, distances: dict[int, np.ndarray]) -> HeldOut:
        usual = float(np.quantile([np.median(each) for each in distances.values()], _USUAL))
        scores = {place: self._score(each, usual)[0] for place, each in distances.items()}
        return HeldOut(scores, usual)

    def _score(self, distances: np.ndarray, usual: float) -> tuple[float, float]:
        """The score of an image's distances, and the level that has been taken off it.

        Light and pose lift all the distances of a good part a little. More than `usual` is a fault.
        """
        level = min(float(np.median(distances)), usual)
        return float(np.sort(distances)[-self._n_top(len(distances)) :].mean()) - level, level

    def _n_top(self, patches: int) -> int:
        """1% of a tile, since 1% of many tiles would drown the small defects that they are for."""
        return math.ceil(patches / math.prod(self._framing.tiles) / 100)

    def _map(self, image: np.ndarray) -> np.ndarray:
        distances = self._scorer.distances(self._features(self._framing.pixels(image)))
        score, level = self._score(distances[self._seen], self._review.usual)
        blurred = self._blurred(np.maximum(distances - level, FAINT * distances))
        return blurred / (blurred.max() or 1) * score

    def _parameters(self) -> dict[str, Any]:
        return super()._parameters() | {"rotations": self._rotations}

    def _state(self) -> dict[str, Any]:
        # The cells follow from the sample, but k-means may round otherwise on another machine.
        state = super()._state() | {"count": self.count}
        return state | {"cells": state["review"] and self._scorer.packed()}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model = cls._restored(state, state["count"])
        if state["review"]:
            model._scorer = LocalGaussians.unpacked(**state["cells"])
        return model
