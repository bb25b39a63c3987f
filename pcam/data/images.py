"""The only image decoder, shared by training and prediction."""

import io
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from pcam.errors import UserError

MAX_PIXELS = 80_000_000  # 240 MB as RGB, and just under Pillow's own limit

# Pillow would otherwise try every decoder it has, Ghostscript among them. MPO opens as JPEG.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF")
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


class ImageError(UserError):
    """A file that cannot be used as an image. `reason` says why, without the path."""

    def __init__(self, name: str, reason: str, remedy: str = "Replace or remove it.") -> None:
        # All arguments go to the base class, so that the error survives pickling.
        super().__init__(name, reason, remedy)
        self.name, self.reason, self.remedy = name, reason, remedy

    def __str__(self) -> str:
        return f"Cannot read {self.name}: {self.reason}. {self.remedy}"


def read_image(path: str | os.PathLike[str]) -> Image.Image:
    """The image at `path`, upright and in 8-bit RGB."""
    return decode_image(read_bytes(path), str(path))


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """An image file's content, or an `ImageError`."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        reason = (error.strerror or "unreadable file").lower()
        raise ImageError(str(path), reason, "Check the path and its permissions.") from error


def decode_image(data: bytes, name: str, *, min_side: int | None = None) -> Image.Image:
    """Decode a file's content to upright 8-bit RGB. `name` is for messages.

    With `min_side`, a large JPEG comes back reduced, both sides staying at least that long.
    """
    with _opened(data, name) as image:
        if min_side is not None:
            image.draft(None, (min_side, min_side))
        return _upright_rgb(image, _orientation(image, data), name)


def from_pillow(image: Image.Image, name: str) -> Image.Image:
    """What `decode_image` would make of the file that `image` was opened from."""
    try:
        image.load()
    except (AttributeError, OSError, ValueError) as error:
        raise ImageError(name, "it is closed, truncated or damaged", "Open it again.") from error
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise ImageError(name, f"not between 1 and {MAX_PIXELS:,} pixels", "Resize it.")
    return _upright_rgb(image, _orientation(image), name)


def from_array(values: np.ndarray, name: str) -> Image.Image:
    """From (height, width), or with 1, 3 or 4 channels last or else first."""
    channels = (1, 3, 4)
    if values.ndim == 3 and values.shape[2] not in channels and len(values) in channels:
        values = np.moveaxis(values, 0, 2)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    shaped = values.ndim == 2 or (values.ndim == 3 and values.shape[2] in channels)
    if not (shaped and values.size and values.dtype.kind in "buif"):
        reason = f"an array of {values.dtype} in the shape {values.shape} is no image"
        raise ImageError(name, reason, "Give numbers in the shape (height, width, 3).")
    if values.dtype != np.uint8:
        stated = {np.bool: 1, np.uint16: 65535}.get(values.dtype.type)
        values = _to_8_bits(values, stated or _implied_white(values, name))
    return from_pillow(Image.fromarray(values), name)


def _upright_rgb(image: Image.Image, orientation: int, name: str) -> Image.Image:
    image.load()
    rgb, turn = _to_rgb(image, name), _TO_UPRIGHT.get(orientation)
    rgb.info = {}  # a leftover orientation tag would invite a second rotation
    return rgb if turn is None else rgb.transpose(turn)


def upright_size(data: bytes, name: str) -> tuple[int, int]:
    """Width and height of the full-size decoded image, from its header."""
    with _opened(data, name) as image:
        width, height = image.size
        return (height, width) if _orientation(image, data) in _SIDEWAYS else (width, height)


@contextmanager
def _opened(data: bytes, name: str) -> Iterator[Image.Image]:
    """Open the header, and turn whatever Pillow raises from then on into an `ImageError`."""
    if not data:
        raise ImageError(name, "empty file")
    too_large = f"above the limit of {MAX_PIXELS:,} pixels", "Shrink it or cut it into tiles."
    try:
        # Pillow warns of odd metadata and of sizes that are refused here anyway.
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(data), formats=_FORMATS) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise ImageError(name, *too_large)
            yield image
    except (ImageError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(name, *too_large) from error
    except UnidentifiedImageError as error:
        reason = "not a readable JPEG, PNG, TIFF, WebP, BMP or GIF image"
        raise ImageError(name, reason, "Convert or remove it.") from error
    except Exception as error:  # decoders meet damage with many kinds of exception
        raise ImageError(name, "truncated or damaged file") from error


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


def _to_rgb(image: Image.Image, name: str) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_8_bit_grey(image, name)
    if not image.has_transparency_data:
        return image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def _to_8_bit_grey(image: Image.Image, name: str) -> Image.Image:
    """Scale deep greyscale, which Pillow's `convert` would clip at 255."""
    values = np.asarray(image)
    tiff_tags = getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16"):
        white = 2 ** tiff_tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    else:
        white = _implied_white(values, name)
    grey = _to_8_bits(values, white)
    if tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # zero is white
        grey = 255 - grey
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _to_8_bits(values: np.ndarray, white: int) -> np.ndarray:
    return np.rint(values * np.float32(255 / white)).astype(np.uint8)


def _implied_white(values: np.ndarray, name: str) -> int:
    """Signed, 32-bit and float pixels state no range: take the usual one that fits."""
    usual = (1, 255, 65535) if values.dtype.kind == "f" else (255, 65535)
    low, high = values.min(), values.max()
    for white in usual:
        if low >= 0 and high <= white:
            return white
    reason = f"pixel values from {low:g} to {high:g} fit no known range"
    raise ImageError(name, reason, "Rescale it to unsigned 8 or 16 bits.")
