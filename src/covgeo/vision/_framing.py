"""What the network is shown of an image: a region, scaled to its tiles, less the ignored areas."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.ndimage import affine_transform

from covgeo._errors import spelled
from covgeo.vision._images import Source, read_image, resampled, resized

Box = tuple[int, int, int, int]  # left, top, width and height, in pixels

TURNS = 8  # views of a part that may lie at any angle, counting the image itself
_MOST_TILES, _LONGEST_SIDE = 64, 4096


class Ignored:
    """Where the scaled image is blanked, and the height and width of the mask that said so."""

    def __init__(self, pixels: np.ndarray, frame: Sequence[int]) -> None:
        self.pixels, self.frame = pixels, tuple(frame)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ignored) and np.array_equal(self.pixels, other.pixels)

    def __repr__(self) -> str:
        return f"a mask over {self.pixels.mean():.1%} of the image"


class Framing(NamedTuple):
    image_size: int | tuple[int, int]  # of one tile
    tiles: tuple[int, int]
    region: Box | None
    bits: int | None  # of 16-bit pixels that are in use, or None until an image has shown it
    ignore: Ignored | None = None

    @classmethod
    def checked(cls, size: Any, tiles: Any, region: Any, bits: Any, ignore: Any) -> Self:
        """Each in one spelling, so that settings that mean the same are equal."""
        if bits not in (None, *range(8, 17)):
            raise ValueError(f"bits must be from 8 to 16, not {bits}.")
        box = None if region is None else _box(region)
        framing = cls(_size(size), _tiles(tiles), box, bits and int(bits))
        if max(framing.shape) > _LONGEST_SIDE:
            raise ValueError(
                f"These tiles come to {framing.shape} pixels, and a side may have {_LONGEST_SIDE}. "
                "Use fewer tiles, or a smaller image_size."
            )
        if not isinstance(ignore, Ignored | None):
            ignore = framing._ignored(ignore)
        return framing._replace(ignore=ignore)

    @property
    def tile(self) -> tuple[int, int]:
        """The height and width of what the network sees at a time."""
        size = self.image_size
        return (size, size) if isinstance(size, int) else size

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of all the tiles, and of an anomaly map."""
        return self.tile[0] * self.tiles[0], self.tile[1] * self.tiles[1]

    def check(self, image: np.ndarray) -> None:
        """Refuse an image that these settings would misread."""
        size = f"The image is {image.shape[1]} pixels wide and {image.shape[0]} high"
        left, top, width, height = self.region or (0, 0, 0, 0)
        if left + width > image.shape[1] or top + height > image.shape[0]:
            raise ValueError(
                f"{size}, but the region reaches to {left + width} and {top + height}."
            )
        if self.region and self.ignore and self.ignore.frame != image.shape[:2]:
            height, width = self.ignore.frame
            raise ValueError(
                f"{size}, and the mask {width} and {height}. With a region, they must be the same."
            )

    def settled(self, image: np.ndarray) -> Self:
        """The framing after a good image. Many cameras put 12 bits into 16 without scaling them."""
        if image.dtype != np.uint16:
            return self
        brightest = int(image[..., :3].max())
        if self.bits and brightest >> self.bits:
            raise ValueError(
                f"A good image has the value {brightest:,}, where the others were taken to use "
                f"{self.bits} of their 16 bits. Give the camera's depth, as in "
                f"{spelled('bits', 'bits=16')}."
            )
        return self._replace(bits=self.bits or (16 if brightest >> 12 else 12))

    def cut(self, image: np.ndarray) -> np.ndarray:
        left, top, width, height = self.region or (0, 0, *image.shape[1::-1])
        return image[top : top + height, left : left + width]

    def scaled(self, image: np.ndarray, height: int, width: int) -> np.ndarray:
        """As `resized`, with white where the camera has it."""
        pixels = resized(image, height, width)
        if image.dtype == np.uint16 and self.bits not in (None, 16):
            pixels *= 65535 / (2**self.bits - 1)
        return pixels

    def pixels(self, image: np.ndarray) -> np.ndarray:
        """Float32 RGB of `shape`. Ignored areas are blanked, since a network looks all around."""
        pixels = self.scaled(self.cut(image), *self.shape)
        if self.ignore:
            pixels[self.ignore.pixels] = 0
        return pixels

    def seen(self) -> np.ndarray:
        return ~self.ignore.pixels if self.ignore else np.ones(self.shape, bool)

    def patches_seen(self, rows: int, columns: int) -> np.ndarray:
        """Which patches of such a grid hold any pixel that is not ignored."""
        return _in_patches(np.logical_or, self.seen(), rows, columns)

    def turned(
        self, pixels: np.ndarray, shape: tuple[int, ...], grid: tuple[int, ...]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The `pixels` of a region of that `shape` at the other angles, and their real patches."""
        stretch = np.divide(self.shape, shape[:2])
        centre, seen = (np.array(self.shape) - 1) / 2, self.seen()
        for angle in np.arange(1, TURNS) * 2 * np.pi / TURNS:
            cos, sin = np.round([np.cos(angle), np.sin(angle)], 12)
            matrix = stretch[:, None] * np.array([[cos, sin], [-sin, cos]]) / stretch
            turn = {"matrix": matrix, "offset": centre - matrix @ centre}
            planes = np.moveaxis(pixels, -1, 0)
            view = np.dstack([affine_transform(each, **turn, mode="nearest") for each in planes])
            real = affine_transform(seen, **turn, order=0, mode="grid-constant") & seen
            yield view.clip(0, 1) * seen[..., None], _in_patches(np.logical_and, real, *grid[:2])

    def _ignored(self, source: Source) -> Ignored:
        mask = read_mask(source)
        self.check(mask)
        pixels = resampled(self.cut(mask), *self.shape) > 0  # every pixel that the area reaches
        if pixels.all() or not pixels.any():
            raise ValueError(
                f"The mask would ignore {'everything' if pixels.any() else 'nothing'}. Paint it "
                "white where the images are to be ignored, and black elsewhere."
            )
        return Ignored(pixels, mask.shape)

    def state(self) -> dict[str, Any]:
        return self._asdict() | {"ignore": self.ignore and vars(self.ignore)}


def read_mask(source: Source) -> np.ndarray:
    """Where a picture is over half as bright as it gets, so that masks of 0 and 1 work too."""
    image = read_image(source, drawn=True)
    levels = image[..., :3].max(axis=-1)
    if image.shape[2] == 4:
        levels = levels * (image[..., 3] > image[..., 3].max() / 2)
    return levels > levels.max() / 2


def _in_patches(reduction: np.ufunc, pixels: np.ndarray, rows: int, columns: int) -> np.ndarray:
    for axis, count in enumerate((rows, columns)):
        pixels = reduction.reduceat(pixels, np.arange(count) * pixels.shape[axis] // count, axis)
    return pixels


def _size(size: Any) -> int | tuple[int, int]:
    sides = list(map(operator.index, size if hasattr(size, "__len__") else (size, size)))
    if len(sides) != 2 or not all(16 <= side <= 2048 for side in sides):
        raise ValueError(
            f"image_size must be one side, or a height and a width, of 16 to 2048 pixels: {size}."
        )
    height, width = sides
    return height if height == width else (height, width)


def _tiles(tiles: Any) -> tuple[int, int]:
    counts = list(map(operator.index, tiles if hasattr(tiles, "__len__") else [tiles]))
    if len(counts) != 2 or min(counts) < 1 or math.prod(counts) > _MOST_TILES:
        raise ValueError(
            f"tiles must be the rows and columns of 1 to {_MOST_TILES} tiles, not {tiles}."
        )
    return counts[0], counts[1]


def _box(region: Sequence[int]) -> Box:
    numbers = list(map(operator.index, region))
    if len(numbers) != 4 or min(numbers[:2]) < 0 or min(numbers[2:]) < 1:
        raise ValueError(
            "The region must be its left, top, width and height in pixels, counted from the "
            f"image's top left corner, not {region}."
        )
    left, top, width, height = numbers
    return left, top, width, height
