import logging
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

from covgeo.vision._images import (
    UnreadableImageError,
    each_image,
    find_images,
    read_image,
    read_pages,
    resized,
)


def seen(source):
    return resized(read_image(source), 12, 20)


@pytest.fixture
def grey(rng):
    return rng.integers(0, 256, (12, 20), dtype=np.uint8)


def in_mode(grey, mode):
    if mode == "I;16B":
        return Image.frombytes(mode, grey.shape[::-1], (grey * np.uint16(257)).astype(">u2"))
    deep = {"I;16": grey * np.uint16(257), "I": grey * np.int32(257), "F": grey / np.float32(255)}
    return Image.fromarray(deep[mode]) if mode in deep else Image.fromarray(grey).convert(mode)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [(mode, "png") for mode in ("L", "LA", "P", "RGB", "RGBA", "I;16")]
    + [(mode, "TIF") for mode in ("CMYK", "I;16", "I;16B", "I", "F")]
    + [("I;16", "pgm"), ("RGB", "BMP"), ("P", "gif")],
)
def test_every_pixel_format_gives_the_same_picture(tmp_path, grey, mode, suffix):
    in_mode(grey, mode).save(path := tmp_path / f"part.{suffix}")
    assert find_images(tmp_path) == [path]
    np.testing.assert_allclose(seen(path), np.dstack([grey / 255] * 3), atol=1e-6)


def test_16_bit_images_keep_steps_finer_than_8_bits(tmp_path):
    ramp = 30_000 + np.arange(240, dtype=np.uint16).reshape(12, 20)
    Image.fromarray(ramp).save(tmp_path / "ramp.png")
    np.testing.assert_allclose(seen(tmp_path / "ramp.png")[..., 0] * 65535, ramp, atol=0.01)


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
def test_exif_rotation_is_undone(tmp_path, suffix):
    upright = np.add.outer(np.arange(12) * 12, np.arange(20) * 5).astype(np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # the viewer must turn it clockwise
    options = {"quality": 100} if suffix == "jpg" else {}
    Image.fromarray(np.rot90(upright)).save(path := tmp_path / f"a.{suffix}", exif=exif, **options)
    np.testing.assert_allclose(seen(path)[..., 0] * 255, upright, atol=2)


DEEP = 30_000 + np.arange(720, dtype=np.uint16).reshape(12, 20, 3)
TWELVE_BITS = DEEP - np.uint16(28_000)
OPACITY = np.full((12, 20), 40_000, np.uint16)
GREY, FLOATS = DEEP[..., 0], DEEP / np.float32(65535)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (imagecodecs.png_encode(DEEP), FLOATS),
        (imagecodecs.png_encode(np.dstack([DEEP, OPACITY])), FLOATS * 40_000 / 65535),
        (imagecodecs.png_encode(np.dstack([GREY, OPACITY])), FLOATS[..., :1] * 40_000 / 65535),
        (imagecodecs.jpeg2k_encode(DEEP, reversible=True), FLOATS),
        (
            imagecodecs.jpeg2k_encode(TWELVE_BITS, reversible=True, bitspersample=12),
            TWELVE_BITS / 4095,
        ),
        (imagecodecs.jpeg2k_encode(np.uint8(DEEP), reversible=True), np.uint8(DEEP) / 255),
        (b"P6 20 12 65535\n" + DEEP.astype(">u2").tobytes(), FLOATS),
        (b"P6 20 12 4095\n" + TWELVE_BITS.astype(">u2").tobytes(), TWELVE_BITS / 4095),
        (b"P3 20 12 65535\n" + " ".join(map(str, DEEP.flat)).encode(), FLOATS),
        (b"P6 20 12 255\n" + np.uint8(DEEP).tobytes(), np.uint8(DEEP) / 255),
    ],
    ids=range(10),
)
def test_colour_files_keep_their_depth(tmp_path, content, expected):
    (tmp_path / "part").write_bytes(content)
    np.testing.assert_allclose(seen(tmp_path / "part"), expected * np.ones(3), atol=1e-6)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (DEEP, {}, FLOATS),
        (DEEP, {"compression": "lzw", "predictor": True, "byteorder": ">"}, FLOATS),
        (np.moveaxis(DEEP, -1, 0), {"planarconfig": "separate"}, FLOATS),
        (np.rot90(DEEP), {"extratags": [(274, "H", 1, 6)]}, FLOATS),
        (np.dstack([DEEP, OPACITY]), {"extrasamples": ["unassalpha"]}, FLOATS * 40_000 / 65535),
        (np.dstack([DEEP, OPACITY]), {"extrasamples": ["unspecified"]}, FLOATS),
        (np.dstack([~DEEP, 0 * GREY]), {"photometric": "separated"}, FLOATS),
        (FLOATS, {}, FLOATS),
        (FLOATS.astype(np.float64), {}, FLOATS),
        (FLOATS[..., 0].astype(np.float64), {"photometric": "minisblack"}, FLOATS[..., :1]),
        (~GREY, {"photometric": "miniswhite"}, FLOATS[..., :1]),
        (~GREY, {"photometric": "miniswhite", "byteorder": ">"}, FLOATS[..., :1]),
        (~GREY, {"photometric": "miniswhite", "compression": "zlib"}, FLOATS[..., :1]),
        (1 - FLOATS[..., 0], {"photometric": "miniswhite"}, FLOATS[..., :1]),
        (~np.uint8(GREY), {"photometric": "miniswhite"}, np.uint8(DEEP[..., :1]) / 255),
    ],
)
def test_tiff_files_keep_their_depth_and_their_sign(tmp_path, stored, options, expected):
    tifffile.imwrite(tmp_path / "part.tif", stored, **{"photometric": "rgb"} | options)
    np.testing.assert_allclose(seen(tmp_path / "part.tif"), expected * np.ones(3), atol=1e-6)


def test_a_float_tiff_of_unknown_range_is_not_called_damaged(tmp_path):
    tifffile.imwrite(tmp_path / "part.tif", DEEP.astype(np.float32), photometric="rgb")
    with pytest.raises(UnreadableImageError, match="values from 30000 to 30719"):
        read_image(tmp_path / "part.tif")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_undone_as_pillow_does_it(grey, orientation):
    image = Image.fromarray(grey)
    image.getexif()[0x0112] = orientation
    np.testing.assert_array_equal(read_image(image)[..., 0], ImageOps.exif_transpose(image))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("tag", [0x010F, 0x011A, 0x0132, 0x8769])  # make, resolution, date, pointer
def test_a_mistyped_exif_tag_does_not_matter(tmp_path, grey, tag, suffix):
    def written(*entries):
        entries = sorted([(0x0112, 3, 1, 6), (0x0128, 3, 1, 2), *entries])
        fields = b"".join(struct.pack("<HHII", *entry) for entry in entries)
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + fields + bytes(4)
        Image.fromarray(grey).save(path := tmp_path / f"part.{suffix}", exif=exif)
        return read_image(path)

    expected = written()
    assert expected.shape[:2] == (20, 12)
    for kind in range(1, 13):
        np.testing.assert_array_equal(written((tag, kind, 1, 8)), expected)


def test_colours_under_transparency_are_not_seen(rng):
    image = rng.integers(0, 256, (12, 20, 4), dtype=np.uint8)
    image[..., 3] = np.where(np.arange(20) < 10, 0, 255)
    expected = image[..., :3] / 255 * (np.arange(20) >= 10)[:, None]
    np.testing.assert_allclose(seen(Image.fromarray(image)), expected, atol=1e-6)


def test_arrays_tensors_and_pil_images_agree(rng):
    image = rng.integers(0, 256, (30, 50, 3), dtype=np.uint8)
    tensor = torch.tensor(image).permute(2, 0, 1)
    for form in Image.fromarray(image), image / 255, tensor, tensor / 255:
        (only,) = each_image(form)
        np.testing.assert_allclose(seen(only), seen(image), atol=1e-6)
    assert len(each_image(np.zeros((5, 30, 50)))) == len(each_image(torch.zeros(5, 3, 9, 9))) == 5


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.full((4, 4), 200.0), "values from 200 to 200"),
        (np.full((4, 4), np.nan), "nan"),
        (np.ones((4, 4), np.int64), "int64"),
        (np.ones((3, 8, 8)), r"\(3, 8, 8\)"),
        (np.ones((0, 8)), r"\(0, 8, 1\)"),
    ],
)
def test_arrays_of_unknown_range_or_layout_are_refused(image, message):
    with pytest.raises(ValueError, match=message):
        read_image(image)


def test_damaged_files_are_named(tmp_path, grey):
    Image.fromarray(grey).save(whole := tmp_path / "whole.png")
    for name, content in ("empty.png", b""), ("cut.png", whole.read_bytes()[:150]):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(UnreadableImageError, match=name):
            read_image(tmp_path / name)


@pytest.mark.parametrize(
    ("side", "reason"),
    [(9_400, "88,360,000 pixels in only"), (13_300, "more than"), (50_000, "more than")],
)
def test_an_oversized_image_is_refused_from_its_header(tmp_path, side, reason):
    Image.new("L", (1, 1)).save(path := tmp_path / "huge.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(UnreadableImageError, match=rf"huge\.png: it has {reason}"):
        read_image(path)


@pytest.mark.parametrize("bits", [4, 10, 12, 14])
def test_packed_grey_tiff_runs_from_black_to_white(tmp_path, rng, bits):
    stored = rng.integers(0, 2**bits, (12, 20)).astype(np.uint8 if bits < 8 else np.uint16)
    packed = np.packbits((stored[..., None] >> np.arange(bits)[::-1] & 1).astype(bool))
    tifffile.imwrite(path := tmp_path / "part.tif", packed.reshape(12, -1))
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[0].tags["ImageWidth"].overwrite(20)
        tiff.pages[0].tags["BitsPerSample"].overwrite(bits)
    np.testing.assert_allclose(seen(path)[..., 0], stored / (2**bits - 1), atol=1e-6)


def test_int8_tiff_runs_from_black_at_minus_128(tmp_path, grey):
    tifffile.imwrite(tmp_path / "part.tif", (grey.astype(int) - 128).astype(np.int8))
    np.testing.assert_allclose(seen(tmp_path / "part.tif"), seen(grey), atol=1e-6)


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_every_page_or_frame_is_read(tmp_path, grey, suffix):
    first, *others = map(Image.fromarray, frames := [grey, ~grey, grey // 2])
    first.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=others, lossless=True)
    pages, images = zip(*read_pages(path), strict=True)
    assert [page.number for page in pages] == [1, 2, 3]
    np.testing.assert_array_equal([image[..., 0] for image in images], frames)
    np.testing.assert_array_equal(read_image(pages[2])[..., 0], frames[2])


def test_a_thumbnail_is_no_page_and_a_tiff_that_lost_pages_is_refused(tmp_path, grey):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        tiff.write(grey)
        tiff.write(grey[::4, ::4], subfiletype=1)
    assert [page for page, _ in read_pages(path)] == [path]
    with tifffile.TiffFile(path) as tiff:
        end = tiff.pages[1].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(UnreadableImageError, match="pages are missing"):
        read_image(path)


def test_scaling_in_bands_is_pillows_scaling(rng, monkeypatch):
    monkeypatch.setattr("covgeo.vision._images.BAND", 2000)
    plane = rng.random((203, 311), np.float32)
    expected = Image.fromarray(plane).resize((20, 12), Image.Resampling.BILINEAR, reducing_gap=3)
    np.testing.assert_array_equal(seen(plane)[..., 0], expected)


def test_the_walk_finds_images_only_and_says_what_it_passed_over(tmp_path, caplog):
    wanted = ["a/deep/b.JPEG", "e.HEIC", "部品.PNG"]  # a part is not passed over for its format
    hidden = ["._部品.PNG", ".cache/c.png", "out/heatmaps/d.png"]
    for name in [*wanted, *hidden, "out/report.html", "Thumbs.db", "部品.NEF"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    with caplog.at_level(logging.INFO, "covgeo"):
        assert find_images(tmp_path) == [tmp_path / name for name in wanted]
    assert "1 .db, 1 .html, 1 .NEF" in caplog.text


def test_a_folder_without_images_says_what_it_holds(tmp_path):
    (tmp_path / "a.heic").touch()
    with pytest.raises(ValueError, match=r"holds no images, only 1 \.heic"):
        find_images(tmp_path)
