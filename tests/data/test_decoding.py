"""Bands, white levels, and the formats that need more than Pillow's defaults."""

import io
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

from pcam.data import tiff
from pcam.data.decoding import Decoding
from pcam.data.images import decode_image, from_array, from_pillow, upright_size
from pcam.errors import ImageError
from pcam.inputs.find import find_images
from pcam.inputs.inventory import inspect_images
from tests.data.test_images import NOISE, chunk, encoded, png_16_bit

RAMP = np.arange(256)[None]
TWELVE_BITS = np.rint(RAMP * 4095 / 255).astype(np.uint16)
GREY = {"photometric": "minisblack"}


def tif(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def filled(pixel, dtype=np.uint8):
    return np.full((6, 8, len(pixel)), pixel, dtype)


def pixels(data, **settings):
    return np.asarray(decode_image(data, "image", Decoding(**settings))).astype(int)


def colour(data, **settings):
    found = pixels(data, **settings)
    assert found.shape == (6, 8, 3) and upright_size(data, "image") == (8, 6)
    return found[0, 0].tolist()


def warnings_for(folder, *contents, **settings):
    for number, content in enumerate(contents):
        (folder / f"{number}.tif").write_bytes(content)
    return " ".join(inspect_images(find_images(folder), Decoding(**settings)).warnings)


@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize(("dtype", "scale"), [("u1", 1), ("u2", 257), ("f4", 1 / 255), ("f8", 1)])
@pytest.mark.parametrize("extra", [0, 1, 2, 5])
def test_the_colour_bands_of_a_tiff_are_taken(planar, dtype, scale, extra):
    values = filled(np.array([20, 60, 90, *[10] * extra]) * scale, dtype)
    values = values if planar == "contig" else np.moveaxis(values, 2, 0)
    data = tif(values, photometric="rgb", planarconfig=planar, extrasamples=[0] * extra)
    assert colour(data) == [20, 60, 90]


def test_a_fourth_band_without_a_meaning_is_no_transparency():
    data = tif(filled([20, 60, 90, 10]), photometric="rgb", extrasamples=[2])
    extra_samples, private_tag = b"\x52\x01\x03\x00", b"\xe8\xfd\x03\x00"
    data = data.replace(extra_samples, private_tag)
    assert colour(data) == [20, 60, 90]
    assert from_pillow(Image.open(io.BytesIO(data)), "image").getpixel((0, 0)) == (20, 60, 90)


def test_infrared_that_is_marked_as_transparency_draws_a_warning(tmp_path):
    data = tif(filled([20, 60, 90, 10]), photometric="rgb", extrasamples=[2])
    assert "data.bands" in warnings_for(tmp_path, data)
    assert warnings_for(tmp_path, data, bands=[1, 2, 3]) == ""
    assert colour(data, bands=[1, 2, 3]) == [20, 60, 90]


@pytest.mark.parametrize("count", [2, 4, 13])
def test_bands_without_colours_must_be_chosen(count):
    data = tif(filled(range(1, count + 1)), planarconfig="contig", compression="zlib", **GREY)
    with pytest.raises(ImageError, match=rf"it has {count} bands.*--bands.*data\.bands"):
        pixels(data)
    assert colour(data, bands=[count, 1, 2]) == [count, 1, 2]
    assert colour(data, bands=[2]) == [2, 2, 2]
    with pytest.raises(ImageError, match="band 14 was chosen"):
        pixels(data, bands=[14])


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}])
def test_a_microscopes_channels_are_bands(tmp_path, options):
    stack = np.arange(1, 9, dtype=np.uint8).reshape(2, 4, 1, 1) * np.ones((6, 8), np.uint8)
    data = tif(stack, metadata={"axes": "ZCYX"}, **GREY, **options)
    assert (colour(data), colour(data, bands=[4, 2, 1])) == ([1, 1, 1], [4, 2, 1])
    assert "0.tif, which has 4" in warnings_for(tmp_path, data)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_ordinary_images_ignore_both_settings(kind):
    assert (pixels(encoded(NOISE, kind), bands=[4, 3, 2], white_level=4095) == NOISE).all()


@pytest.mark.parametrize("orientation", [3, 6])
def test_bands_are_turned_upright(orientation):
    tag = [(274, "H", 1, orientation)]
    plain = tif(np.asarray(NOISE), extratags=tag)
    deep = tif(np.asarray(NOISE, np.float32), photometric="rgb", extratags=tag)
    assert np.array_equal(pixels(deep), pixels(plain))
    assert upright_size(deep, "image") == pixels(plain).shape[1::-1]


def test_too_many_bytes_of_bands_are_refused(monkeypatch):
    monkeypatch.setattr(tiff, "MAX_BYTES", 200)
    with pytest.raises(ImageError, match="limit of 200 bytes"):
        pixels(tif(filled(range(5)), planarconfig="contig", **GREY), bands=[1])


def png(colour_type, *channels):
    return png_16_bit(256, 1, colour_type, np.dstack(channels).astype(">u2").tobytes())


OPAQUE = np.full_like(TWELVE_BITS, 65535)
DARK = {
    "grey PNG": png(0, TWELVE_BITS),
    "grey PNG with alpha": png(4, TWELVE_BITS, OPAQUE),
    "colour PNG": png(2, *[TWELVE_BITS] * 3),
    "colour PNG with alpha": png(6, *[TWELVE_BITS] * 3, OPAQUE),
    "grey TIFF": tif(TWELVE_BITS),
    "LZW TIFF": encoded(Image.fromarray(TWELVE_BITS), "TIFF", compression="tiff_lzw"),
    "colour TIFF": tif(np.dstack([TWELVE_BITS] * 3)),
    "signed TIFF": tif(TWELVE_BITS.astype(np.int16)),
    "float TIFF": tif(TWELVE_BITS.astype(np.float64)),
    "PGM": b"P5 256 1 65535\n" + TWELVE_BITS.astype(">u2").tobytes(),
}


@pytest.mark.parametrize("data", DARK.values(), ids=DARK)
def test_twelve_bits_are_found_without_a_setting(tmp_path, data):
    (tmp_path / "0.tif").write_bytes(data)
    found = inspect_images(find_images(tmp_path))
    assert (found.decoding.white_level, found.warnings) == (4095, [])
    assert (pixels(data, white_level=4095) == RAMP[..., None]).all()
    assert "Set a higher one" in warnings_for(tmp_path, data, white_level=1023)
    assert "Set a lower one" in warnings_for(tmp_path, data, white_level=65535)


def test_a_few_dark_images_among_bright_ones_draw_no_warning(tmp_path):
    assert warnings_for(tmp_path, tif(TWELVE_BITS), *[tif(TWELVE_BITS * 16)] * 2) == ""


def test_transparency_stays_white_under_a_white_level():
    clear = png(6, *[TWELVE_BITS] * 3, OPAQUE * 0)
    assert (pixels(clear, white_level=4095) == 255).all()


def test_a_pgm_that_names_its_white_is_not_scaled_twice():
    data = b"P5 256 1 4095\n" + TWELVE_BITS.astype(">u2").tobytes()
    assert (pixels(data) == RAMP[..., None]).all()
    assert (pixels(data, white_level=4095) == RAMP[..., None]).all()


def test_values_beyond_black_and_white_are_clipped():
    data = tif(np.array([[-5, np.nan, 40, 200]], np.float32))
    assert pixels(data, white_level=100)[0, :, 0].tolist() == [0, 0, 102, 255]


def test_arrays_follow_the_settings():
    decoding = Decoding(white_level=1020, bands=[5, 1, 2])
    values = filled([40, 80, 0, 0, 1020], np.uint16)
    for given in (values, np.moveaxis(values, 2, 0), values[..., [4, 0, 1]] / 1020):
        assert from_array(given, "array", decoding).getpixel((0, 0)) == (255, 10, 20)


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_a_phones_formats_are_found_and_turned_upright(tmp_path, kind):
    pillow_heif.register_heif_opener()
    image = Image.new("RGB", (64, 32), (200, 100, 50))
    image.paste((0, 0, 250), (0, 0, 32, 32))
    image.getexif()[0x0112] = 6
    data = encoded(image, kind, exif=image.getexif().tobytes())
    assert np.abs(pixels(data) - ImageOps.exif_transpose(image)).mean() < 5
    (tmp_path / "no suffix").write_bytes(data)
    (record,) = inspect_images(find_images(tmp_path)).images
    assert (record.width, record.height) == (32, 64)
    with pytest.raises(ImageError):
        pixels(data[: len(data) * 3 // 4])


@pytest.mark.parametrize(
    ("kind", "start"), [(b"iCCP", b"profile\0\0"), (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0")]
)
def test_a_png_with_megabytes_of_metadata(kind, start):
    extra = chunk(kind, start + zlib.compress(b"x" * 3_000_000))
    assert pixels(png_16_bit(1, 1, 0, b"\xff\xff", extra)).tolist() == [[[255] * 3]]


def test_deep_bands_that_are_compressed_with_lzw(tmp_path):
    bands = np.broadcast_to(np.uint16([0, 4095, 819, 0, 1638]), (4, 6, 5))
    path, chosen = tmp_path / "lzw.tif", Decoding(white_level=4095, bands=(5, 3, 2))
    options = {"photometric": "minisblack", "planarconfig": "contig", "predictor": True}
    tifffile.imwrite(path, bands, compression="lzw", **options)
    assert decode_image(path.read_bytes(), "lzw.tif", chosen).getpixel((0, 0)) == (102, 51, 255)
