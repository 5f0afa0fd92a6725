"""PaDiM: a Gaussian of pretrained features for each position in the image."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from covgeo._arrays.memory import check_fits
from covgeo.covariance import Moments
from covgeo.mahalanobis import Mahalanobis
from covgeo.vision._alignment import check_alignment, thumbnail
from covgeo.vision._features import Backbone
from covgeo.vision._framing import Framing
from covgeo.vision._images import Source
from covgeo.vision._inspector import FEWEST, HeldOut, Inspector
from covgeo.vision._leave_one_out import from_each_position, from_pooled
from covgeo.vision._migrations import inspector_1_to_2
from covgeo.vision._sample import Example, Group, Sample, copies, key_of
from covgeo.vision._settings import Settings
from covgeo.vision._threshold import FAR, far_out


class PaDiM(Inspector):
    """Find defects on parts that are always in the same place, after seeing good ones only.

    A pretrained network describes each patch of an image, and each position gets a Gaussian of its
    own. Memory does not grow with the images. `a + b` is the model of both sets of images, and
    `covgeo.save` writes a model to a file. Parts that move or turn are refused unless it is
    `pooled`: use `PatchMixture` for those.

    `images` is always a folder, a file, a PIL image, an array `(H, W[, C])`, a tensor `(C, H, W)`,
    or any iterable of single images. Pixels are uint8, uint16, or floats from 0 to 1.

    Parameters
    ----------
    backbone : str, path or callable
        A hub name or a folder for transformers' `AutoBackbone`; "microsoft/resnet-18" is the fast
        choice. Or any function or module that takes a tensor `(1, 3, height, width)`, standardised
        as for ImageNet, and returns one or more maps `(1, C, h, w)`.
    layers : sequence of int, optional
        The stages of a named backbone to use. By default those a quarter, a half and three
        quarters of the way through it.
    image_size : int or (int, int)
        Images are scaled to a square of this many pixels a side, or to a height and a width.
    n_features : int, optional
        The channels are projected to this many. By default 200, fewer on fine grids.
    ridge : float
        What is added to each variance, as a share of a feature's mean square.
    pooled : bool
        Use one Gaussian for all positions.
    false_alarm_rate : float
        The share of good parts that may score above `threshold`.
    group_repeats : bool
        When setting the threshold, hold out images that look like shots of one part together.
        If false, only exact copies are.
    random_state : int
        The seed of the projection. Models merge only if it is the same.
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
    A patch x at position i has the distance d² = (x - µᵢ)ᵀ (Σᵢ + εI)⁻¹ (x - µᵢ). The anomaly map is
    d, enlarged and blurred, and an image's score is the maximum of its map.

    References
    ----------
    Defard, Setkov, Loesch and Audigier (2020). PaDiM: a Patch Distribution Modeling Framework for
    Anomaly Detection and Localization. https://arxiv.org/abs/2011.08785

    Examples
    --------
    The mean colours of patches stand in for a pretrained network here.

    >>> import torch
    >>> good = np.random.default_rng(0).integers(100, 140, (30, 32, 32, 3), dtype=np.uint8)
    >>> good[:, 8:24, 8:24] += 80
    >>> model = PaDiM(torch.nn.AvgPool2d(4), image_size=32).fit(good)
    >>> stained = good[0].copy()
    >>> stained[8:12, 20:24] = 0
    >>> [each.defective for each in model.inspect([good[0], stained])]
    [False, True]
    """

    _method, _depths = "padim", (1 / 4, 2 / 4, 3 / 4)
    _doubtful = FAR  # a defect that is learned hides only its own position
    _migrations = (inspector_1_to_2,)

    def __init__(
        self,
        backbone: Backbone = "facebook/dinov2-small",
        *,
        layers: Sequence[int] | None = None,
        image_size: int | tuple[int, int] = 224,
        n_features: int | None = None,
        ridge: float = 0.01,
        pooled: bool = False,
        false_alarm_rate: float = 0.05,
        group_repeats: bool = True,
        random_state: int = 0,
        device: str = "cpu",
        precision: str = "float32",
        region: Sequence[int] | None = None,
        ignore: "Source | None" = None,
        tiles: tuple[int, int] = (1, 1),
        bits: int | None = None,
        keep_far_out: bool = False,
    ) -> None:
        settings = Settings.checked(
            layers, n_features, ridge, group_repeats, keep_far_out, random_state, precision
        )
        framing = Framing.checked(image_size, tiles, region, bits, ignore)
        self._pooled = bool(pooled)
        super().__init__(backbone, settings, framing, false_alarm_rate, device)

    @property
    def count(self) -> int:
        """The number of good images seen."""
        pools = self._pooled and self._sample
        rows = math.prod(self._sample[0].features.shape[:2]) if pools else 1
        return int(self._summary.count) // rows

    @property
    def _capacity(self) -> int:
        return max(200, math.ceil(4 / self.false_alarm_rate))

    def _n_features(self, positions: int, channels: int) -> int:
        positions *= math.prod(self._framing.tiles)
        default = int(np.clip(3200 / math.sqrt(positions), 50, 200))  # about 80 MB of covariances
        size = min(self._settings.n_features or default, channels)
        shape = 4, 1 if self._pooled else positions, size, size
        check_fits(shape, "Fitting", "Lower image_size or n_features.")
        return size

    def _empty_summary(self) -> Moments:
        return Moments()

    def _updated(self, summary: Moments, batch: Sample) -> Moments:
        rows = np.stack([example.features for example in batch])
        return summary.update(rows.reshape(-1, rows.shape[-1]) if self._pooled else rows)

    def _example(self, name: str, image: np.ndarray, framing: Framing) -> Example:
        pixels = framing.pixels(image)
        return Example(key_of(pixels), self._encoder()(pixels), name, (), thumbnail(pixels))

    def _check_sample(self) -> None:
        super()._check_sample()
        different = (self._sample[first].thumbnail for first, *_ in copies(self._sample))
        thumbnails = [each for each in different if each is not None]  # a file holds none
        if len(thumbnails) >= FEWEST and not self._pooled:
            check_alignment(thumbnails)

    @property
    def _ridge(self) -> float:
        assert self._space
        return self._settings.ridge * self._space.unit

    def _gaussians(self) -> tuple[np.ndarray, np.ndarray]:
        """The means and covariances, with the merge of the images that are left out undone."""
        mean, scatter = self._summary.mean, self._summary.covariance(ddof=0) * self._summary.count
        unused = [self._sample[place].features for place in self._review.unlearned]
        rows = np.moveaxis(np.reshape(unused, (-1, *mean.shape)) - mean, 0, -2)
        left = self._summary.count - rows.shape[-2]
        shift = -rows.sum(axis=-2, keepdims=True) / left
        rows = np.concatenate([rows, math.sqrt(left) * shift], axis=-2)
        scatter -= rows.mT @ rows
        scatter += (left - 1) * self._ridge * np.eye(mean.shape[-1])
        return mean + shift[..., 0, :], scatter / (left - 1)

    @cached_property
    def _scorer(self) -> Mahalanobis:
        if self._review.unlearned:
            return Mahalanobis(*self._gaussians())
        return Mahalanobis.from_moments(self._summary, self._ridge)  # which needs less memory

    def _map(self, image: np.ndarray) -> np.ndarray:
        scorer, features = self._scorer, self._encoder()(self._framing.pixels(image))
        return self._blurred(scorer.distance(features[None])[0])

    def _held_out(self, groups: Sequence[Group], without: Sequence[int]) -> HeldOut:
        features = [example.features for example in self._sample]
        distances = from_pooled if self._pooled else from_each_position
        lost = [list(dict.fromkeys([*group, *without])) for group in groups]
        grids = distances(self._summary, self._ridge, features, lost)
        return HeldOut({place: float(self._blurred(grid).max()) for place, grid in grids})

    def _suspects(self, groups: Sequence[Group]) -> list[int]:
        """Only defects in one place explain each other here, and a group holds those that match."""
        return far_out(self._held_out(groups, ()).scores, deviations=3)

    def _parameters(self) -> dict[str, Any]:
        return super()._parameters() | {"pooled": self._pooled}

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"moments": self._summary}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls._restored(state, state["moments"])
