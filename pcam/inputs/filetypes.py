"""Telling images from other files without decoding them."""

import re
from pathlib import Path

# Photographs in formats that cannot be decoded are listed too, to count as unreadable.
IMAGE_SUFFIX = r"\.(?:jpe?g|jpe|jfif|mpo|png|tiff?|webp|bmp|gif|hei[cf]|hif|avif|p[pgbn]m|jp2|jxl)"

_ENDS_AS_IMAGE = re.compile(IMAGE_SUFFIX + "$", re.IGNORECASE)
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|RIFF....WEBP|BM....\0\0\0\0|GIF8[79]a"
    rb"|....ftyp(?:hei[cx]|mif1|avif)|P[56]\s[\d#]",
    re.DOTALL,
)
# These start as TIFF does, and would decode to their thumbnails.
_CAMERA_RAW = {".arw", ".cr2", ".dng", ".nef", ".pef"}


def has_image_suffix(name: str) -> bool:
    return _ENDS_AS_IMAGE.search(name) is not None


def starts_as_image(content: bytes) -> bool:
    return _SIGNATURE.match(content) is not None


def is_image(path: Path) -> bool:
    """By suffix, so that damaged images are reported, or else by the first bytes."""
    if has_image_suffix(path.name):
        return True
    if path.suffix.lower() in _CAMERA_RAW:
        return False
    with path.open("rb") as file:
        return starts_as_image(file.read(12))
