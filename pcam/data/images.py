"""The only image decoder, shared by training and prediction."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from pcam.data.decoding import AS_STORED, FRACTIONS, Decoding, PixelRange, range_of, to_8_bits
from pcam.data.packed import read_packed, table_of
from pcam.data.quiet import without_warnings
from pcam.errors import ImageError

if TYPE_CHECKING:
    from pcam.data.tiff import Tiff

MAX_PIXELS = 80_000_000  # 240 MB as RGB, and just under Pillow's own limit
FORMAT_NAMES = "JPEG, PNG, TIFF, WebP, BMP, GIF, HEIC, AVIF or PPM"

# Editors write megabytes of XMP or ICC data. Pillow's limit on all of a file's text still holds.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)

# Pillow would otherwise try every decoder it has, Ghostscript among them. MPO opens as JPEG.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "AVIF")
_TIFF_STARTS = (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+")
_TOO_LARGE = f"above the limit of {MAX_PIXELS:,} pixels", "Shrink it or cut it into tiles."
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_LOWER_BYTES = {
    "RGB;16B": ("RGB;16L", [0, 1, 2]),
    "RGBA;16B": ("RGBA;16L", [0, 1, 2]),
    "LA;16B": ("RGBA", [1, 1, 1]),
}


class Decoded(NamedTuple):
    """An image, with what its file held that the settings of `Decoding` are for."""

    image: Image.Image
    unused_pages: int = 0
    see_through: bool = False
    """A TIFF's fourth band, which it calls transparency, shades most of its pixels."""


def read_image(path: str | os.PathLike[str]) -> Image.Image:
    """The image at `path`, upright and in 8-bit RGB."""
    return decode_image(read_bytes(path), str(path))


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """An image file's content, or an `ImageError`."""
    file = Path(path)
    try:
        return read_packed(table, file) if (table := table_of(file)) else file.read_bytes()
    except OSError as error:
        reason = (error.strerror or "unreadable file").lower()
        raise ImageError(str(path), reason, "Check the path and its permissions.") from error


def decode_image(
    data: bytes, name: str, decoding: Decoding = AS_STORED, *, min_side: int | None = None
) -> Image.Image:
    """Decode a file's content to upright 8-bit RGB. `name` is for messages.

    With `min_side`, a large JPEG comes back reduced, both sides staying at least that long.
    """
    return decode(data, name, decoding, min_side).image


def decode(data: bytes, name: str, decoding: Decoding, min_side: int | None) -> Decoded:
    if data.startswith(_TIFF_STARTS):
        with _opened_tiff(data, name) as tiff:
            return _decode_tiff(tiff, data, name, decoding)
    with _opened(data, name) as image:
        if min_side is not None and image.format in ("JPEG", "MPO"):
            image.draft(None, (min_side, min_side))
        is_deep, orientation = _is_deep(image, data), _orientation(image, data)
        if _is_16_bit_ppm(image) and not is_deep:
            decoding = AS_STORED  # the header names its white, and Pillow has applied that
        if is_deep and image.mode in ("RGB", "RGBA") and decoding.stretches_16_bits:
            colours = _image_of(_deep_colours(image, data, name), decoding.white_level, name)
            if image.mode == "RGBA":
                colours.putalpha(image.getchannel("A"))
            return Decoded(_upright_rgb(colours, orientation, name))
        return Decoded(_upright_rgb(image, orientation, name, decoding))


def deep_range(data: bytes, name: str, decoding: Decoding) -> PixelRange | None:
    """Of the values that a white level would scale. None for an image that ignores it."""
    if data.startswith(_TIFF_STARTS):
        with _opened_tiff(data, name) as tiff:
            if not tiff.is_deep:
                return None
            if not tiff.suits_pillow(decoding.with_white(FRACTIONS)):
                return range_of(tiff.colours(decoding))
    with _opened(data, name) as image:
        if not _is_deep(image, data):
            return None
        is_colour = image.mode in ("RGB", "RGBA")
        return range_of(_deep_colours(image, data, name) if is_colour else np.asarray(image))


def from_pillow(image: Image.Image, name: str, decoding: Decoding = AS_STORED) -> Image.Image:
    """What `decode_image` would make of the pixels that `image` holds."""
    try:
        image.load()
    except (AttributeError, OSError, ValueError) as error:
        raise ImageError(name, "it is closed, truncated or damaged", "Open it again.") from error
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise ImageError(name, f"not between 1 and {MAX_PIXELS:,} pixels", "Resize it.")
    return _upright_rgb(image, _orientation(image), name, decoding)


def from_array(values: np.ndarray, name: str, decoding: Decoding = AS_STORED) -> Image.Image:
    """From (height, width), or with 1, 3 or 4 channels last or else first.

    Where bands are chosen, there may be any number of channels, along the shorter end.
    """
    channels = (1, 3, 4)
    if values.ndim == 3 and decoding.bands is not None and not {1, 3} & {*values.shape[::2]}:
        values = np.moveaxis(values, 0, 2) if len(values) < values.shape[2] else values
        values = values[..., decoding.places_of_bands(values.shape[2], name)]
    if values.ndim == 3 and values.shape[2] not in channels and len(values) in channels:
        values = np.moveaxis(values, 0, 2)
    shaped = values.ndim == 2 or (values.ndim == 3 and values.shape[2] in channels)
    if not (shaped and values.size and values.dtype.kind in "buif"):
        reason = f"an array of {values.dtype} in the shape {values.shape} is no image"
        raise ImageError(name, reason, "Give numbers in the shape (height, width, 3).")
    white = decoding.white_level
    if white and white >= 255 and values.dtype.kind == "f" and range_of(values).is_fractions:
        white = FRACTIONS  # as a tensor's are, whatever its file held
    return from_pillow(_image_of(values, white, name), name)


def upright_size(data: bytes, name: str) -> tuple[int, int]:
    """Width and height of the full-size decoded image, from its header."""
    if data.startswith(_TIFF_STARTS):
        with _opened_tiff(data, name) as tiff:
            (width, height), orientation = tiff.size, tiff.orientation
    else:
        with _opened(data, name) as image:
            (width, height), orientation = image.size, _orientation(image, data)
    return (height, width) if orientation in _SIDEWAYS else (width, height)


def _decode_tiff(tiff: "Tiff", data: bytes, name: str, decoding: Decoding) -> Decoded:
    unused = len(tiff.stacked_pages()) - 1 if decoding.bands is None else 0
    if not tiff.suits_pillow(decoding):
        colours = _image_of(tiff.colours(decoding), decoding.white_level, name)
        return Decoded(_upright_rgb(colours, tiff.orientation, name), unused)
    with _opened(data, name) as image:
        has_alpha = image.mode == "RGBA" and tiff.has_alpha
        shaded = sum(image.getchannel("A").histogram()[1:255]) if has_alpha else 0
        rgb = _upright_rgb(image, 1, name, decoding)  # Pillow turns a TIFF itself
        return Decoded(rgb, unused, 2 * shaded > rgb.width * rgb.height)


def _deep_colours(image: ImageFile.ImageFile, data: bytes, name: str) -> np.ndarray:
    """Of a PNG. Pillow keeps only the upper bytes, which leaves 16 levels of 12-bit data.

    Told that the bytes come in the other order, it gives the lower ones.
    """
    with _opened(data, name) as again:
        layout, channels = _LOWER_BYTES[str(again.tile[0].args)]
        again.tile = [again.tile[0]._replace(args=layout)]
        lower = np.asarray(again)[..., channels]
    upper = np.asarray(image)[..., :3].astype(np.uint16)
    return upper << 8 | lower


def _image_of(values: np.ndarray, white_level: float | None, name: str) -> Image.Image:
    grey = values.ndim == 3 and values.shape[2] == 1
    return Image.fromarray(to_8_bits(values[..., 0] if grey else values, white_level, name))


def _upright_rgb(
    image: Image.Image, orientation: int, name: str, decoding: Decoding = AS_STORED
) -> Image.Image:
    image.load()
    rgb, turn = _to_rgb(image, name, decoding.white_level), _TO_UPRIGHT.get(orientation)
    rgb.info = {}  # a leftover orientation tag would invite a second rotation
    return rgb if turn is None else rgb.transpose(turn)


@contextmanager
def _opened(data: bytes, name: str) -> Iterator[ImageFile.ImageFile]:
    if not data:
        raise ImageError(name, "empty file")
    is_heif = data[4:8] == b"ftyp" and b"avif" not in data[8:32] and b"avis" not in data[8:32]
    if is_heif and not _register_heif():
        raise ImageError(name, "HEIC needs another package: run `pip install pillow-heif`", "")
    with (
        _as_image_error(name),
        Image.open(io.BytesIO(data), formats=("HEIF",) if is_heif else _FORMATS) as image,
    ):
        if image.width * image.height > MAX_PIXELS:
            raise ImageError(name, *_TOO_LARGE)
        yield image


@contextmanager
def _opened_tiff(data: bytes, name: str) -> Iterator["Tiff"]:
    from pcam.data.tiff import open_tiff  # slow to import, and seldom needed

    with _as_image_error(name), open_tiff(data, name) as tiff:
        if tiff.size[0] * tiff.size[1] > MAX_PIXELS:
            raise ImageError(name, *_TOO_LARGE)
        yield tiff


@cache
def _register_heif() -> bool:
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        return False
    register_heif_opener()
    return True


@contextmanager
def _as_image_error(name: str) -> Iterator[None]:
    try:
        # Pillow warns of odd metadata and of sizes that are refused here anyway.
        with without_warnings():
            yield
    except (ImageError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(name, *_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        reason = f"not a readable {FORMAT_NAMES} image"
        raise ImageError(name, reason, "Convert or remove it.") from error
    except Exception as error:  # decoders meet damage with many kinds of exception
        raise ImageError(name, "truncated or damaged file") from error


def _is_deep(image: ImageFile.ImageFile, data: bytes) -> bool:
    """Whether its pixels have more than 8 bits, and the file does not say which is white."""
    if image.format == "PNG":
        return data[24] == 16  # Pillow does not tell a colour PNG's depth
    if _is_16_bit_ppm(image):
        return image.tile[0].codec_name == "raw"  # any other is scaled by the header's white
    return image.mode.startswith(("I", "F"))


def _orientation(image: Image.Image, data: bytes = b"") -> int:
    """The EXIF orientation that is still to be applied."""
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    # PNG's own getexif decodes all pixels to look for a chunk behind them.
    header_suffices = image.format == "PNG" and b"eXIf" not in data
    try:
        exif = Image.Image.getexif(image) if header_suffices else image.getexif()
        return int(exif.get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):  # bad metadata, good pixels
        return 1


def _to_rgb(image: Image.Image, name: str, white_level: float | None) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_8_bit_grey(image, name, white_level)
    # Pillow takes a TIFF's fourth band for transparency even where the file does not call it so.
    tiff_tags = getattr(image, "tag_v2", None)
    is_other_band = tiff_tags is not None and ExifTags.Base.ExtraSamples not in tiff_tags
    if is_other_band or not image.has_transparency_data:
        return image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def _to_8_bit_grey(image: Image.Image, name: str, white_level: float | None) -> Image.Image:
    """Scale deep greyscale, which Pillow's `convert` would clip at 255."""
    values = np.asarray(image)
    tiff_tags = getattr(image, "tag_v2", {})
    if white_level is None and (image.mode.startswith("I;16") or _is_16_bit_ppm(image)):
        white_level = 2 ** tiff_tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    grey = to_8_bits(values, white_level, name)
    if tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # zero is white
        grey = 255 - grey
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _is_16_bit_ppm(image: Image.Image) -> bool:
    return image.format == "PPM" and image.mode == "I"
