"""The images that a caller gives for prediction: paths, PIL images, arrays and encoded bytes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from pcam.cores import usable_cores
from pcam.data.decoding import Decoding
from pcam.data.image_set import decode_for_view
from pcam.data.images import from_array, from_pillow, read_bytes, upright_size
from pcam.data.views import plain_view, to_pixels
from pcam.errors import ImageError

PathLike = str | os.PathLike[str]
Encoded = bytes | bytearray | memoryview
GivenImage = PathLike | Image.Image | np.ndarray | Tensor | Encoded

_MOST_THREADS = 8
_MOST_BYTES_WAITING = 16_000_000  # of one file


class GivenView(NamedTuple):
    path: str | None
    size: tuple[int, int]
    """The width and height of the upright original."""
    pixels: Tensor


_Started = Future[GivenView | ImageError] | GivenView | ImageError


def each_image(given: GivenImage | Iterable[GivenImage]) -> Iterable[GivenImage]:
    """An array of numbers is a batch only if it has four dimensions."""
    if isinstance(given, np.ndarray) and given.dtype.kind in "OU":  # it holds paths
        return np.atleast_1d(given).tolist()
    if isinstance(given, np.ndarray | Tensor):
        return list(given) if given.ndim == 4 else [given]
    return [given] if isinstance(given, str | Encoded) or not isinstance(given, Iterable) else given


@dataclass(frozen=True)
class Viewer:
    """Turns given images into the pixels that a model takes."""

    box: Sequence[float]
    size: int
    decoding: Decoding

    def batches(
        self, images: Iterable[GivenImage], batch_size: int
    ) -> Iterator[list[GivenView | ImageError]]:
        """In order. While the caller works on one batch, threads decode the next one's files."""
        pool = ThreadPoolExecutor(min(_MOST_THREADS, usable_cores()))
        started = (self._start(image, position, pool) for position, image in enumerate(images))
        try:
            ahead: list[_Started] = []
            while batch := ahead or [*islice(started, batch_size)]:
                # Otherwise, a live source's next image would only hold this answer back.
                of_files = batch_size > 1 and any(isinstance(each, Future) for each in batch)
                ahead = [*islice(started, batch_size)] if of_files else []
                yield [each.result() if isinstance(each, Future) else each for each in batch]
        finally:
            pool.shutdown(cancel_futures=True)

    def _start(self, given: GivenImage, position: int, pool: ThreadPoolExecutor) -> _Started:
        """The image is read at once, as its giver may use the file or the array for the next."""
        path = os.fspath(given) if isinstance(given, str | os.PathLike) else None
        name = f"the image at position {position}" if path is None else path
        try:
            if not isinstance(given, str | os.PathLike | Encoded):
                image = _decoded(given, name, self.decoding)
                return GivenView(None, image.size, self._pixels(image))
            content = bytes(given) if isinstance(given, Encoded) else read_bytes(given)
        except ImageError as error:
            return error
        if len(content) > _MOST_BYTES_WAITING:
            return self._of_file(content, path, name)
        return pool.submit(self._of_file, content, path, name)

    def _of_file(self, content: bytes, path: str | None, name: str) -> GivenView | ImageError:
        try:
            image = decode_for_view(content, name, self.box, self.size, self.decoding)
            return GivenView(path, upright_size(content, name), self._pixels(image))
        except ImageError as error:
            return error

    def _pixels(self, image: Image.Image) -> Tensor:
        return to_pixels(plain_view(image, self.box, self.size))


def _decoded(given: object, name: str, decoding: Decoding) -> Image.Image:
    if isinstance(given, Tensor):
        given = (given.float() if given.is_floating_point() else given).numpy(force=True)
    if isinstance(given, np.ndarray):
        return from_array(given, name, decoding)
    if isinstance(given, Image.Image):
        return from_pillow(given, name, decoding)
    remedy = "Give a path, a PIL image, an array or an image file's bytes."
    raise ImageError(name, f"it is of the type {type(given).__name__}", remedy)
