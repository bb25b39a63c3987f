"""The images that a caller gives for prediction: paths, PIL images, arrays and encoded bytes."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from pcam.data.decoding import Decoding
from pcam.data.image_set import decode_for_view
from pcam.data.images import from_array, from_pillow, read_bytes, upright_size
from pcam.data.views import plain_view, to_pixels
from pcam.errors import ImageError

PathLike = str | os.PathLike[str]
Encoded = bytes | bytearray | memoryview
GivenImage = PathLike | Image.Image | np.ndarray | Tensor | Encoded


class GivenView(NamedTuple):
    path: str | None
    size: tuple[int, int]
    """The width and height of the upright original."""
    pixels: Tensor


def each_image(given: GivenImage | Iterable[GivenImage]) -> Iterable[GivenImage]:
    """An array of numbers is a batch only if it has four dimensions."""
    if isinstance(given, np.ndarray) and given.dtype.kind in "OU":  # it holds paths
        return np.atleast_1d(given).tolist()
    if isinstance(given, np.ndarray | Tensor):
        return list(given) if given.ndim == 4 else [given]
    return [given] if isinstance(given, str | Encoded) or not isinstance(given, Iterable) else given


def view_of(
    given: GivenImage, position: int, box: Sequence[float], size: int, decoding: Decoding
) -> GivenView:
    """`position` names an image that has no path, in an `ImageError`."""
    path = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    name = f"the image at position {position}" if path is None else path
    if isinstance(given, str | os.PathLike | Encoded):
        content = bytes(given) if isinstance(given, Encoded) else read_bytes(given)
        image = decode_for_view(content, name, box, size, decoding)
        original = upright_size(content, name)
    else:
        image = _decoded(given, name, decoding)
        original = image.size
    return GivenView(path, original, to_pixels(plain_view(image, box, size)))


def _decoded(given: object, name: str, decoding: Decoding) -> Image.Image:
    if isinstance(given, Tensor):
        given = (given.float() if given.is_floating_point() else given).numpy(force=True)
    if isinstance(given, np.ndarray):
        return from_array(given, name, decoding)
    if isinstance(given, Image.Image):
        return from_pillow(given, name, decoding)
    remedy = "Give a path, a PIL image, an array or an image file's bytes."
    raise ImageError(name, f"it is of the type {type(given).__name__}", remedy)
