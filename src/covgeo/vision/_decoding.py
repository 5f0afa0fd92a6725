"""From an image file or a PIL image to upright pixels, at the depth that it holds.

Pillow reads most files. It keeps only 8 bits of deeper colour and misreads the depth and sign of
TIFF files, so imagecodecs and tifffile read those.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import numpy as np
from imagecodecs import jpeg2k_decode, png_decode
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.JpegImagePlugin import JpegImageFile
from tifffile import PHOTOMETRIC, TiffFile, TiffFileError

FORMATS = ["PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "JPEG2000"]
MOST_PIXELS, MOST_PAGES = 175_000_000, 10_000  # medium-format sensors have 151 million pixels
# A sensor's noise keeps a picture from shrinking a hundredfold. A large file that does is blank or
# drawn, and would cost far more to unpack than its size suggests.
_LARGE, _PIXELS_IN_A_BYTE = 70_000_000, 100
BAND = 2**22  # pixels that are converted at a time, so that a large image is not copied whole

_COLOURS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}


class _Jpeg(JpegImageFile):
    """A JPEG file alone, without the preview or depth map that a camera may append to it."""

    def _read_dpi_from_exif(self) -> None:
        """Pillow takes a file with a mistyped resolution for damaged, and we have no use for it."""


def decoders(file: IO[bytes], size: float) -> list[Callable[[], np.ndarray]]:
    """For each page or frame of a file of `size` bytes, a function that gives `(H, W[, C])`."""
    for opened in _pages_of_jpeg, _pages_of_tiff, _pages_of_others:
        file.seek(0)
        try:
            return opened(file, size)
        except (SyntaxError, TiffFileError, UnidentifiedImageError):  # it is of another format
            continue
        except Image.DecompressionBombError:
            raise _too_large() from None
    raise ValueError("it is damaged or not an image")


def _pages_of_jpeg(file: IO[bytes], size: float) -> list[Callable[[], np.ndarray]]:
    return [partial(_frame, _Jpeg(file), 0, size)]


def _pages_of_others(file: IO[bytes], size: float) -> list[Callable[[], np.ndarray]]:
    image = Image.open(file, "r", [name for name in FORMATS if name not in ("JPEG", "TIFF")])
    _check_size(*image.size, size)
    frames = _checked_count(getattr(image, "n_frames", 1))
    if frames == 1 and image.mode in ("RGB", "RGBA", "LA"):
        return [partial(_colour, image, file)]
    return [partial(_frame, image, index, size) for index in range(frames)]


def _frame(image: Image.Image, index: int, size: float) -> np.ndarray:
    image.seek(index)
    _check_size(*image.size, size)
    return as_array(image)


def as_array(image: Image.Image) -> np.ndarray:
    """The frame at which a PIL image stands."""
    image.load()  # which turns a TIFF file upright, and drops its tag
    if image.mode.startswith(("I", "F")):  # convert() would clip these to white
        mode = image.mode
    else:
        mode = "RGBA" if image.has_transparency_data else "L" if image.mode in "1L" else "RGB"
    row = np.asarray(image.crop((0, 0, image.width, 1)).convert(mode))
    pixels, step = np.empty((image.height, *row.shape[1:]), row.dtype), BAND // image.width + 1
    for top in range(0, image.height, step):
        band = image.crop((0, top, image.width, min(top + step, image.height)))
        pixels[top : top + step] = band.convert(mode)
    return _upright(_from_zero(pixels), _orientation(image))


def _colour(image: Any, file: IO[bytes]) -> np.ndarray:
    """A picture with several channels, which may have more than the 8 bits that Pillow keeps."""
    if image.format == "PNG" and ";16" in image.tile[0].args:
        orientation = _orientation(image)
        file.seek(0)
        return _upright(_with_colour(png_decode(file.read())), orientation)
    if image.format == "PPM" and image.tile[0].codec_name != "raw":
        decoder, _, offset, (*_, white) = image.tile[0]
        if white > 255:
            file.seek(offset)
            data, shape = file.read(), (image.height, image.width, 3)
            values = np.frombuffer(data, ">u2") if decoder == "ppm" else np.array(data.split(), int)
            return values[: np.prod(shape)].reshape(shape) / np.float32(white)
    shallow = as_array(image)
    if image.format == "JPEG2000":
        file.seek(0)
        if (deep := jpeg2k_decode(file.read())).dtype == np.uint16 and shallow.any():
            # imagecodecs does not say how many bits are in use, but Pillow has scaled them to 8.
            bits = 8 + round(np.log2(deep.max() / shallow.max()))
            return _with_colour(deep) / np.float32(2**bits - 1)
    return shallow


def _pages_of_tiff(file: IO[bytes], size: float) -> list[Callable[[], np.ndarray]]:
    tiff, log = TiffFile(file), logging.getLogger("tifffile")
    log.addFilter(_refuse_lost_pages)
    try:
        _checked_count(len(tiff.pages))
    finally:
        log.removeFilter(_refuse_lost_pages)
    pages: list[Any] = [page.aspage() for page in tiff.pages]
    if len(pages) == 1 and tiff.series[0].is_truncated:
        raise ValueError("it is a stack whose pages are not listed. Save it as a BigTIFF file")
    pictures = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
    return [partial(_tiff_page, page, file, size) for page in pictures]


def _refuse_lost_pages(record: logging.LogRecord) -> bool:
    """tifffile only logs a broken chain of pages, and gives those before the break."""
    raise ValueError("it is cut short or damaged, so that pages are missing")


def _tiff_page(page: Any, file: IO[bytes], size: float) -> np.ndarray:
    _check_size(page.imagewidth, page.imagelength, size)
    colours = _COLOURS.get(page.photometric)
    if colours is None or page.bitspersample == 1:  # palettes, YCbCr, Lab and fax compression
        file.seek(0)
        return _frame(Image.open(file, "r", ["TIFF"]), page.index, size)
    if page.samplesperpixel > colours + 1 or page.imagedepth > 1:
        raise ValueError("its pixels are not grey, RGB or CMYK. Save it as one of those")
    pixels = _from_zero(np.atleast_3d(page.asarray()))
    pixels = np.moveaxis(pixels, 0, -1) if page.axes == "SYX" else pixels
    if pixels.dtype.kind == "u" and page.bitspersample < 8 * pixels.itemsize:
        pixels = pixels / np.float32(2**page.bitspersample - 1)
    colour, extra = pixels[..., :colours], pixels[..., colours:]
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colour = _inverted(colour)
    elif page.photometric == PHOTOMETRIC.SEPARATED:
        light = _inverted(colour) / _inverted(np.zeros((), colour.dtype)).astype(np.float32)
        colour, extra = light[..., :3] * light[..., 3:], extra[..., :0]
    # The other kinds of extra channel are padding, or an opacity that has been applied already.
    if tuple(page.extrasamples) == (2,):
        colour = _with_colour(np.dstack([colour, extra]))
    return _upright(colour, page.tags.valueof(Tag.Orientation))


def _from_zero(pixels: np.ndarray) -> np.ndarray:
    """int8 runs from black at -128. Wider integers serve to hold 16 bits, as in PGM files."""
    if pixels.dtype == np.int8:
        return pixels.view(np.uint8) ^ 128
    wide = pixels.dtype.kind == "i" or pixels.dtype == np.uint32
    return (
        pixels.astype(np.uint16) if wide and pixels.min() >= 0 and pixels.max() < 2**16 else pixels
    )


def _with_colour(pixels: np.ndarray) -> np.ndarray:
    """Grey with opacity becomes RGBA."""
    return pixels[..., [0, 0, 0, 1]] if pixels.shape[2] == 2 else pixels


def _inverted(pixels: np.ndarray) -> np.ndarray:
    return 1 - pixels if pixels.dtype.kind == "f" else ~pixels


def _orientation(image: Image.Image) -> Any:
    # Not ImageOps.exif_transpose, which writes every tag back and fails if one is mistyped.
    try:
        return image.getexif().get(Tag.Orientation)
    except SyntaxError:  # Pillow's word for a block that is not EXIF at all
        return None


def _upright(pixels: np.ndarray, orientation: Any) -> np.ndarray:
    """EXIF's orientations 5 to 8 are 1 to 4 after swapping rows and columns."""
    if orientation not in range(1, 9):  # viewers show such an image as it is stored, too
        return pixels
    swapped, flips = divmod(int(orientation) - 1, 4)
    axes: list[tuple[int, ...]] = [(), (1,), (0, 1), (0,)]
    return np.flip(pixels.swapaxes(0, 1) if swapped else pixels, axes[flips])


def _checked_count(pages: int) -> int:
    if not 0 < pages <= MOST_PAGES:
        raise ValueError(f"it has {pages:,} pages, where 1 to {MOST_PAGES:,} are read")
    return pages


def _check_size(width: int, height: int, size: float) -> None:
    if width * height > MOST_PIXELS:
        raise _too_large()
    if width * height > max(_LARGE, _PIXELS_IN_A_BYTE * size):
        raise ValueError(
            f"it has {width * height:,} pixels in only {size:,} bytes, so it is blank or not from "
            f"a camera. Such a file is read up to {_LARGE:,} pixels"
        )


def _too_large() -> ValueError:
    return ValueError(f"it has more than {MOST_PIXELS:,} pixels. Scale it down")
