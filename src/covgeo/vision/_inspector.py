"""What the scorers share: the features, the sample of good images and the review of that sample."""

import copy
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy.ndimage import gaussian_filter1d

from covgeo._errors import listing, needs_extra, spelled, warn
from covgeo.vision._defect_detector import DefectDetector
from covgeo.vision._features import Backbone, FeatureSpace, name_of
from covgeo.vision._framing import Framing, Ignored
from covgeo.vision._images import Sources, UnreadableImageError, each_image, read_pages, resampled
from covgeo.vision._sample import Example, Group, Sample, copies, groups_of, smallest, with_views
from covgeo.vision._settings import Settings
from covgeo.vision._threshold import ENOUGH, FAR, far_out, with_stand_ins

if TYPE_CHECKING:
    from covgeo.vision._encoder import Encoder

FEWEST = 3  # images: with one held out, two are left to give a variance
_BATCH = 32  # images: enough to repay a pass over PaDiM's covariances
_ROUNDS = 3  # in which the review may find more suspects


class HeldOut(NamedTuple):
    """Scores by place in the sample, and the most that the mixture takes off one as usual."""

    scores: dict[int, float]
    usual: float = 0.0


class Review(NamedTuple):
    """The held-out scores of the sample: of the images that are kept, and by place of the rest."""

    good_scores: np.ndarray
    left_out: Sequence[tuple[int, float]]
    unlearned: list[int]  # the places of those and of the doubtful, with their copies
    usual: float


class Inspector(DefectDetector):
    """An inspector's state is a sample of its images, and a `_summary` of all that adds with `+`.

    All else follows from these two, which is why adding and merging equal one fit. A scorer is a
    subclass that turns them into distances.
    """

    _reviewed: Review | None
    _method: str  # as `covgeo inspect fit --method` names it
    _depths: tuple[float, ...]  # the default stages, as shares of the way through the backbone
    _doubtful: float  # the deviations beyond which an image is not learned

    def __init__(
        self, backbone: Backbone, settings: Settings, framing: Framing, rate: float, device: str
    ) -> None:
        if settings.layers is not None and callable(backbone):
            raise ValueError("layers is for named backbones. Return the maps you want from yours.")
        self.backbone, self.false_alarm_rate, self.device = backbone, rate, device
        self._settings, self._asked_bits = settings, framing.bits
        self._space: FeatureSpace | None = None
        self._loaded: Encoder | None = None
        self._become(self._empty_summary(), (), framing)

    def fit(self, images: Sources) -> Self:
        """Learn from good images, and forget any earlier ones.

        Files that cannot be read, and images that stand far out from the rest, are left out and
        named in a warning.

        Parameters
        ----------
        images : folder or iterable of images
            At least 3 different good images, and 19 for a false-alarm rate of 5%.

        Returns
        -------
        self
        """
        framing = self._framing._replace(bits=self._asked_bits)
        state = self._extended(self._empty_summary(), (), framing, images)
        trial = copy.copy(self)._become(*state)
        _ = trial.threshold  # so that the warnings come now, and an error leaves this model whole
        self._become(*state)._reviewed = trial._reviewed
        return self

    def partial_fit(self, images: Sources) -> Self:
        """Add good images. The model and its threshold become those of one `fit` to all of them.

        Parameters
        ----------
        images : folder, image or iterable of images
            Any number of good images.

        Returns
        -------
        self
        """
        return self._become(*self._extended(self._summary, self._sample, self._framing, images))

    def __add__(self, other: Self) -> Self:
        if not (isinstance(other, Inspector) and other._method == self._method):
            return NotImplemented
        bits = self._framing.bits or other._framing.bits  # None where no 16-bit image was seen
        ours, theirs = (
            each._parameters() | {"bits": each._framing.bits or bits} for each in (self, other)
        )
        if differing := [name for name in ours if ours[name] != theirs[name]]:
            listed = "; ".join(f"{name} is {ours[name]} and {theirs[name]}" for name in differing)
            raise ValueError(f"Cannot merge models with different settings: {listed}.")
        if self._space and other._space and not self._space.has(other._space.card):
            raise ValueError(
                "Cannot merge these models: their backbones compute different features "
                f"({name_of(self.backbone)} and {name_of(other.backbone)}). Fit both with one, or "
                "add the images of one model to the other with partial_fit."
            )
        sample = smallest(self._sample + other._sample, self._capacity)
        merged = copy.copy(self if self.count else other)
        framing = self._framing._replace(bits=bits)
        return merged._become(self._summary + other._summary, sample, framing)

    @property
    def good_scores(self) -> np.ndarray:
        """Sorted scores `(m,)` of good images, each as a model fitted without it would give.

        They cover the model's sample of its images, less those `left_out`. Exact copies of an image
        count once. Images that were left out only narrowly have stand-ins at the top.
        """
        return self._review.good_scores

    @property
    def left_out(self) -> list[tuple[str, float]]:
        """The names and scores of the images that stood far out, worst first."""
        return [(self._sample[place].name, score) for place, score in self._review.left_out]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {name_of(self.backbone)}, fitted to {self.count} images>"

    # What a scorer supplies.

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of good images seen."""

    @property
    @abstractmethod
    def _capacity(self) -> int:
        """The most images that the sample may hold."""

    @abstractmethod
    def _n_features(self, positions: int, channels: int) -> int:
        """How many features to keep with that many patches in a tile, if they fit in memory."""

    @abstractmethod
    def _empty_summary(self) -> Any: ...

    @abstractmethod
    def _updated(self, summary: Any, batch: Sample) -> Any:
        """The summary with these images as well. It may be changed in place."""

    @abstractmethod
    def _example(self, name: str, image: np.ndarray, framing: Framing) -> Example: ...

    @abstractmethod
    def _held_out(self, groups: Sequence[Group], without: Sequence[int]) -> HeldOut:
        """Each group's first image, and its score from a fit without the group or `without`."""

    @abstractmethod
    def _suspects(self, groups: Sequence[Group]) -> list[int]:
        """Images that may hide each other: of three cracks, the other two explain each."""

    # Learning.

    def _extended(
        self, summary: Any, sample: Sample, framing: Framing, images: Sources
    ) -> tuple[Any, Sample, Framing]:
        def examples() -> Iterator[Example]:
            nonlocal framing
            for index, source in enumerate(each_image(images)):
                for page, image in read_pages(source, framing.check):
                    if isinstance(image, UnreadableImageError):
                        warn(f"{image} It is left out.")
                        self._unreadable += 1
                        continue
                    name = str(page) if isinstance(page, str | os.PathLike) else f"images[{index}]"
                    framing = framing.settled(image)
                    yield self._example(name, image, framing)

        self._unreadable = 0  # of the images that were given last
        summary, remaining = copy.copy(summary), examples()
        while batch := tuple(islice(remaining, _BATCH)):
            summary = self._updated(summary, batch)
            sample = smallest(sample + batch, self._capacity)
        return summary, with_views(sample), framing

    def _become(self, summary: Any, sample: Sample, framing: Framing) -> Self:
        self._summary, self._sample, self._framing = summary, sample, framing
        self._chosen_threshold = None
        self._reviewed = None
        vars(self).pop("_scorer", None)
        return self

    def _check_sample(self) -> None:
        if (distinct := len(copies(self._sample))) < FEWEST:
            raise ValueError(
                f"{type(self).__name__} needs at least {FEWEST} different good images to learn "
                f"how they vary, and has {distinct}. Fit it to 20 or more for a sound threshold."
            )

    @property
    def _review(self) -> Review:
        # Not a cached_property, whose frame would be named as the source of the warning.
        self._reviewed = self._reviewed or self._review_anew()
        return self._reviewed

    def _review_anew(self) -> Review:
        """Score all without the suspects, and then again with those that are cleared.

        One crack among the learned images hides the next. So a doubtful image joins the suspects
        and is not learned, though its score still counts for the threshold unless it is far out.
        """
        self._check_sample()
        groups = groups_of(self._sample, (), self._settings.group_repeats)
        judges = len(groups) >= ENOUGH and not self._settings.keep_far_out
        suspects = self._with_copies(self._suspects(groups)) if judges else []
        scores, usual = self._held_out(groups, suspects)
        doubtful = far_out(scores, self._doubtful) if judges else []
        for _ in range(_ROUNDS):
            if set(doubtful) <= set(suspects):
                break
            suspects = self._with_copies([*suspects, *doubtful])
            scores, usual = self._held_out(groups, suspects)
            doubtful = far_out(scores, self._doubtful)
        left_out = [(place, scores[place]) for place in far_out(scores, FAR)] if judges else []
        unlearned = self._with_copies([*doubtful, *dict(left_out)])
        if left_out:
            gone = self._with_copies(dict(left_out))
            groups = groups_of(self._sample, gone, self._settings.group_repeats)
        if left_out or unlearned != suspects:
            scores, usual = self._held_out(groups, unlearned)
        if left_out:
            names = [f"{self._sample[place].name} ({score:.4g})" for place, score in left_out]
            warn(
                f"Left out {len(names)} of the good images, which stood far out from the usual "
                f"score of {np.median([*scores.values()]):.4g}: {listing(names, 10)}. Parts like "
                "them will be rejected. If they are good, use "
                f"{spelled('keep_far_out', 'keep_far_out=True')}."
            )
        good_scores = with_stand_ins([*scores.values()], [score for _, score in left_out])
        return Review(good_scores, left_out, unlearned, usual)

    def _with_copies(self, places: Iterable[int]) -> list[int]:
        keys = {self._sample[place].key for place in places}
        return [place for place, example in enumerate(self._sample) if example.key in keys]

    # From pixels to a map.

    def _encoder(self) -> "Encoder":
        with needs_extra("vision", "Visual inspection"):
            from covgeo.vision._encoder import Encoder

        loaded = self._loaded
        if not loaded or (loaded.backbone, loaded.device) != (self.backbone, self.device):
            loaded = Encoder(
                self.backbone,
                self.device,
                self._settings,
                self._framing,
                self._depths,
                self._space,
                self._n_features,
            )
            self._loaded, self._space = loaded, loaded.space
        return loaded

    def _blurred(self, distances: np.ndarray) -> np.ndarray:
        """The distances of the patches at every pixel, and zero where the image is ignored."""
        down, across = map(enlargement, distances.shape, self._framing.shape, self._framing.tiles)
        seen = self._framing.patches_seen(*distances.shape)
        return down @ (distances * seen) @ across.T * self._framing.seen()

    # Saving.

    def _parameters(self) -> dict[str, Any]:
        rate = {"false_alarm_rate": self.false_alarm_rate}
        return self._settings._asdict() | self._framing._asdict() | rate

    def _state(self) -> dict[str, Any]:
        if not (self.count and self._space):
            raise ValueError(
                f"This {type(self).__name__} has seen no images, so there is nothing to save."
            )
        name = None if self.backbone is None or callable(self.backbone) else str(self.backbone)
        keys, features, names, turned, _ = zip(*self._sample, strict=True)
        return {
            "backbone": os.path.abspath(name) if name and os.path.isdir(name) else name,
            "parameters": self._parameters() | self._framing.state(),
            "space": self._space._asdict(),
            "sample": {
                "keys": np.array(keys, np.int64),
                "features": np.stack(features),
                "names": list(names),
                "turned": list(map(list, turned)),
            },
            "review": self._review._asdict() if len(set(keys)) >= FEWEST else None,
            "threshold": self._chosen_threshold,
        }

    @classmethod
    def _restored(cls, state: dict[str, Any], summary: Any) -> Self:
        mask, sample = state["parameters"]["ignore"], state["sample"]
        model = cls(state["backbone"], **state["parameters"] | {"ignore": mask and Ignored(**mask)})
        columns = sample["keys"].tolist(), sample["features"], sample["names"], sample["turned"]
        model._become(summary, tuple(map(Example, *columns)), model._framing)
        model._space, model._chosen_threshold = FeatureSpace(**state["space"]), state["threshold"]
        if state["review"]:
            model._reviewed = Review(**state["review"])
        return model


@cache
def enlargement(cells: int, size: int, tiles: int) -> np.ndarray:
    """Bilinear enlargement and PaDiM's blur (σ = 1/64 of a tile), as a matrix `(size, cells)`."""
    linear = resampled(np.eye(cells), size, cells).astype(np.float64)
    return gaussian_filter1d(linear, size / tiles / 64, axis=0)
