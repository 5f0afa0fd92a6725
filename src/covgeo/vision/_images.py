"""Images as cameras save them, found in folders and brought to one form."""

import logging
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from PIL import Image

from covgeo._arrays.coercion import is_tensor, to_numpy
from covgeo.vision._decoding import BAND, FORMATS, as_array, decoders

if TYPE_CHECKING:
    import torch

# An array is (H, W[, C]), and a tensor ([C, ]H, W).
Source: TypeAlias = "str | os.PathLike[str] | Image.Image | np.ndarray | torch.Tensor"
Sources: TypeAlias = "Source | Iterable[Source]"  # which includes a folder and a stack
Check: TypeAlias = Callable[[np.ndarray], object]  # raises ValueError for an image that is no use

_SUFFIXES = {suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS}
_UNREAD = {
    ".arw",
    ".avif",
    ".cr2",
    ".cr3",
    ".dng",
    ".exr",
    ".heic",
    ".heif",
    ".jxl",
    ".nef",
    ".raw",
}
_WHITE = {"bool": 1, "uint8": 255, "uint16": 65535}

HEAT_MAPS, MASKS, REPORT = "heatmaps", "defect_masks", "report.html"
LEFT_OUT = ".left-out.png"  # ends the name of the picture that a fit puts beside its model


class UnreadableImageError(ValueError):
    """One file is corrupt, too large or does not suit the model. The others can still be used."""


@dataclass(frozen=True)
class Page:
    """One page, counted from 1, of a file that has several. It serves as a path."""

    path: Path
    number: int

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return f"{self.path}, page {self.number}"


def find_images(folder: Path) -> list[Path]:
    """The images under a folder, sorted, without hidden files and our own pictures."""
    files = sorted(files_in(folder))
    readable = any(file.suffix.lower() in _SUFFIXES for file in files)
    images = images_among(files) if readable else []
    strays = Counter(file.suffix or file.name for file in sorted({*files} - {*images}))
    others = ", ".join(f"{count} {suffix}" for suffix, count in strays.most_common(8))
    if not images:
        only = f", only {others}" if strays else ""
        raise ValueError(f"{folder} holds no images{only}. These are read: {', '.join(FORMATS)}.")
    if strays:
        logging.getLogger("covgeo").info("Passed over files of other kinds: %s.", others)
    return images


def images_among(files: list[Path]) -> list[Path]:
    """A picture in a format that we lack is a part too, unless it has a twin that can be read."""
    twins = {file.with_suffix("") for file in files if file.suffix.lower() in _SUFFIXES}
    return [
        file
        for file in files
        if file.suffix.lower() in (_SUFFIXES if file.with_suffix("") in twins else _UNREAD)
    ]


def files_in(folder: Path) -> Iterator[Path]:
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder. Give a folder of images.")
    return _walk(folder, frozenset())


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    if folder.resolve() in above:  # a link back up the tree
        return
    results = (HEAT_MAPS, MASKS) if (folder / REPORT).exists() else ()
    for entry in folder.iterdir():
        if entry.name.startswith(".") or entry.name.endswith(LEFT_OUT) or entry.name in results:
            continue
        yield from _walk(entry, above | {folder.resolve()}) if entry.is_dir() else [entry]


def each_image(images: Any) -> Iterable[Source]:
    """The single images in whatever a caller passed. Iterators stay lazy."""
    if isinstance(images, str | os.PathLike):
        if not os.path.exists(images):
            raise FileNotFoundError(f"There is no file or folder {images}.")
        return find_images(Path(images)) if os.path.isdir(images) else [images]
    if isinstance(images, Image.Image):
        return [images]
    if is_tensor(images) or isinstance(images, np.ndarray):
        channel_axis = 0 if is_tensor(images) else -1
        if images.ndim == 2 or (images.ndim == 3 and images.shape[channel_axis] in (1, 3, 4)):
            return [images]
    return images


def read_pages(
    source: Source, check: Check = id, drawn: bool = False
) -> Iterator[tuple[Source, np.ndarray | UnreadableImageError]]:
    """Each page of a source, with its pixels or, if it is in a file, the reason why it has none.

    Pixels are an upright array `(H, W, 1 or 3 or 4)`: bool, uint8, uint16, or float from 0 to 1.
    A picture that is `drawn`, such as a mask, may be very large in very few bytes.
    """
    if not isinstance(source, str | os.PathLike):
        yield source, _checked(_as_array(source), check)
        return
    with ExitStack() as stack:
        try:
            with _reading(source):
                # Given a name, Pillow scrambles rotated TIFF files.
                file = stack.enter_context(open(source, "rb"))
                size = np.inf if drawn else os.fstat(file.fileno()).st_size
                pages = dict(enumerate(decoders(file, size), 1))
        except UnreadableImageError as error:
            yield source, error
            return
        count = len(pages)
        for number in [source.number] if isinstance(source, Page) else range(1, count + 1):
            page = Page(Path(source), number) if count > 1 else source
            image: np.ndarray | UnreadableImageError
            try:
                with _reading(page):
                    image = _checked(pages.pop(number)(), check)  # popped, to free Pillow's copy
            except UnreadableImageError as error:
                image = error
            yield page, image


def read_image(source: Source, drawn: bool = False) -> np.ndarray:
    """The pixels of a source's first page."""
    _, image = next(read_pages(source, drawn=drawn))
    if isinstance(image, UnreadableImageError):
        raise image
    return image


@contextmanager
def _reading(source: Source) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # on tags we do not use
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            yield
    except Exception as error:  # decoders answer damaged bytes with errors of many types
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise UnreadableImageError(f"Cannot read {source}: {reason}.") from None


def _as_array(image: Any) -> np.ndarray:
    if is_tensor(image):
        image = image.float() if image.is_floating_point() else image
        return np.moveaxis(to_numpy(image), 0, -1) if image.ndim == 3 else to_numpy(image)
    return as_array(image) if isinstance(image, Image.Image) else np.asarray(image)


def _checked(image: np.ndarray, check: Check) -> np.ndarray:
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4) or not image.size:
        raise ValueError(
            "An image must be an array (height, width), or (height, width, channels) with 1, 3 or "
            f"4 channels, or a tensor with the channels first. This one comes to {image.shape}."
        )
    fractions = image.dtype.kind == "f" and image.min() >= 0 and image.max() <= 1
    if image.dtype.name not in _WHITE and not fractions:
        values = f", with values from {image.min():g} to {image.max():g}"
        raise ValueError(
            "Pixels must be uint8, uint16, or floats from 0 to 1, and these are "
            f"{image.dtype}{values * (image.dtype.kind in 'iuf')}."
        )
    check(image)
    return image


def resized(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Float32 RGB `(height, width, 3)` from 0 to 1, with transparent parts shown against black."""
    white = np.float32(_WHITE.get(image.dtype.name, 1))
    planes = np.moveaxis(image, -1, 0)

    def rows_of(plane: np.ndarray) -> Callable[[slice], np.ndarray]:
        return lambda rows: plane[rows] * (planes[3, rows] / white if len(planes) == 4 else 1)

    small = [_resampled(rows_of(plane), plane.shape, height, width) for plane in planes[:3]]
    return np.stack(small * (3 // len(small)), axis=-1) / white


def resampled(plane: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bilinear and free of aliasing, in float32 so that 16-bit images keep their depth."""
    return _resampled(plane.__getitem__, plane.shape, height, width)


def _resampled(
    rows: Callable[[slice], np.ndarray], shape: tuple[int, ...], height: int, width: int
) -> np.ndarray:
    """Pillow's `resize` with `reducing_gap=3`, whose first step is taken a band at a time."""
    down, across = max(shape[0] // height // 3, 1), max(shape[1] // width // 3, 1)
    step = down * (BAND // shape[1] // down + 1)
    bands = (rows(slice(top, top + step)) for top in range(0, shape[0], step))
    images = (Image.fromarray(np.ascontiguousarray(band, np.float32)) for band in bands)
    reduced = Image.fromarray(
        np.vstack([np.asarray(each.reduce((across, down))) for each in images])
    )
    box = 0, 0, shape[1] / across, shape[0] / down
    return np.asarray(reduced.resize((width, height), Image.Resampling.BILINEAR, box))
