import io
import pickle
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from pcam.data.images import MAX_PIXELS, decode_image, read_image, upright_size
from pcam.errors import ImageError

RAMP = np.arange(256, dtype=np.uint16)[None]
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 60, 3), dtype=np.uint8))
FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM"]


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def pixels(data):
    image = decode_image(data, "image")
    assert image.mode == "RGB"
    return np.asarray(image).astype(int)


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_16_bit(width, height, colour_type, row=b"", extra=b""):
    """Pillow cannot write 16-bit colour, or a header without its pixels."""
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, colour_type, 0, 0, 0))
    body = chunk(b"IDAT", zlib.compress(b"\0" + row))
    return b"\x89PNG\r\n\x1a\n" + header + extra + body + chunk(b"IEND", b"")


@pytest.mark.parametrize("kind", FORMATS)
def test_format_is_read_from_content(tmp_path, kind):
    path = tmp_path / "写真.JPG"
    path.write_bytes(encoded(Image.new("RGB", (8, 6), (200, 100, 50)), kind))
    image = read_image(path)
    assert image.size == (8, 6)
    assert image.getpixel((3, 3)) == pytest.approx((200, 100, 50), abs=3)


@pytest.mark.parametrize("kind", ["GIF", "MPO", "TIFF"])
def test_first_frame(kind):
    red, blue = Image.new("RGB", (8, 8), "red"), Image.new("RGB", (8, 8), "blue")
    data = encoded(red, kind, save_all=True, append_images=[blue])
    assert pixels(data)[0, 0] == pytest.approx([255, 0, 0], abs=3)


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "expected"),
    [
        ("1", 1, "PNG", (255, 255, 255)),
        ("L", 90, "JPEG", (90, 90, 90)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("CMYK", (255, 0, 255, 0), "TIFF", (0, 255, 0)),
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
        ("RGBA", (255, 0, 0, 128), "TIFF", (255, 127, 127)),
        ("RGBA", (0, 0, 0, 0), "WEBP", (255, 255, 255)),
        ("LA", (0, 128), "PNG", (127, 127, 127)),
    ],
)
def test_modes(mode, colour, kind, expected):
    data = encoded(Image.new(mode, (8, 8), colour), kind)
    assert pixels(data)[0, 0] == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("kind", ["PNG", "GIF"])
def test_palette_transparency_is_white(kind):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([0, 0, 0, 10, 20, 30])
    assert pixels(encoded(image, kind, transparency=0)).tolist() == [[[255] * 3, [10, 20, 30]]]


@pytest.mark.parametrize(
    ("colour_type", "colours", "alpha"), [(0, 1, 0), (4, 1, 1), (2, 3, 0), (6, 3, 1)]
)
def test_16_bit_png_ramp(colour_type, colours, alpha):
    channels = [RAMP * 257] * colours + [np.full_like(RAMP, 65535)] * alpha
    row = np.stack(channels, axis=-1).astype(">u2").tobytes()
    assert (pixels(png_16_bit(256, 1, colour_type, row)) == RAMP[..., None]).all()


def test_16_bit_transparency_is_white():
    assert (pixels(png_16_bit(1, 1, 6, bytes(8))) == 255).all()
    keyed = png_16_bit(2, 1, 0, struct.pack(">HH", 1000, 0), chunk(b"tRNS", b"\x03\xe8"))
    assert pixels(keyed)[0, :, 0].tolist() == [255, 0]


@pytest.mark.parametrize(
    "values",
    [
        RAMP * 257,
        (RAMP * 257).astype(">u2"),
        RAMP.astype(np.int32),
        RAMP.astype(np.int32) * 257,
        RAMP.astype(np.float32),
        RAMP.astype(np.float32) / 255,
    ],
)
def test_deep_tiff_ramp(values):
    assert (pixels(encoded(Image.fromarray(values), "TIFF")) == RAMP[..., None]).all()


@pytest.mark.parametrize("value", [np.int32(-5), np.int32(2**20), np.float32("nan")])
def test_unknown_range_is_refused(value):
    with pytest.raises(ImageError, match="Rescale"):
        pixels(encoded(Image.fromarray(np.full((2, 2), value)), "TIFF"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_rotation(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(NOISE, kind, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert (pixels(data) == np.asarray(expected)).all()
    assert (
        upright_size(data, "image") == expected.size == ((40, 60) if orientation > 4 else (60, 40))
    )
    assert 0x0112 not in decode_image(data, "image").getexif()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_damaged_exif_is_ignored(kind):
    assert pixels(encoded(NOISE, kind, exif=b"Exif\0\0rubbish!")).shape == (40, 60, 3)


def test_reduced_decoding_keeps_both_sides():
    data = encoded(Image.new("RGB", (1600, 400)), "JPEG")
    assert decode_image(data, "image", min_side=90).size == (400, 100)
    assert decode_image(data, "image", min_side=500).size == upright_size(data, "image")


@pytest.mark.parametrize("min_side", [None, 1])
@pytest.mark.parametrize("kind", FORMATS)
def test_truncation(kind, min_side):
    data = encoded(NOISE, kind)
    with pytest.raises(ImageError, match=r"cut\.img: truncated"):
        decode_image(data[: len(data) * 3 // 4], "cut.img", min_side=min_side)


@pytest.mark.parametrize("height", [MAX_PIXELS // 10_000 + 1, 10_000, 100_000])
def test_pixel_limit_comes_from_the_header(height, recwarn):
    with pytest.raises(ImageError, match=f"{MAX_PIXELS:,} pixels"):
        pixels(png_16_bit(10_000, height, 0))
    assert not recwarn


@pytest.mark.parametrize("kind", ["EPS", "PCX", "TGA"])
def test_other_decoders_are_not_tried(kind):
    with pytest.raises(ImageError, match="not a readable JPEG"):
        pixels(encoded(NOISE, kind))


def test_missing_file(tmp_path):
    with pytest.raises(ImageError, match=r"gone\.jpg: no such file"):
        read_image(tmp_path / "gone.jpg")


def test_error_crosses_processes():
    with pytest.raises(ImageError) as caught:
        pixels(b"")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.reason, str(copy)) == ("empty file", str(caught.value))
