"""A domain's images by position, decoded on demand."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from pcam.data.images import decode_image, read_bytes, upright_size
from pcam.data.views import Augmentation, augmented_view, plain_view, to_pixels
from pcam.errors import UserError

# Opening a tiny image takes longer than training on it, so those are kept, up to 130 MB.
_KEPT_IMAGES, _KEPT_PIXELS = 25_000, 32 * 32


class ImageSet:
    """With `hashes` (SHA-256), a file that has changed since it was indexed is refused."""

    def __init__(self, paths: Sequence[str | Path], hashes: Sequence[str] | None = None) -> None:
        self.paths = paths
        self.hashes = hashes
        self._kept: dict[int, Image.Image] = {}

    def __len__(self) -> int:
        return len(self.paths)

    def view(
        self,
        index: int,
        box: Sequence[float],
        size: int,
        augmentation: Augmentation | None = None,
        seed: Sequence[int] = (),
    ) -> Tensor:
        image = self._kept.get(index) or self._decode(index, box, size)
        if augmentation is None:
            return to_pixels(plain_view(image, box, size))
        random = np.random.default_rng(seed)
        return to_pixels(augmented_view(image, box, size, augmentation, random))

    def _decode(self, index: int, box: Sequence[float], size: int) -> Image.Image:
        content, name = self._read(index), str(self.paths[index])
        image = decode_for_view(content, name, box, size)
        tiny = image.width * image.height <= _KEPT_PIXELS and len(self._kept) < _KEPT_IMAGES
        if tiny and image.size == upright_size(content, name):  # a reduced JPEG fits one view only
            self._kept[index] = image
        return image

    def _read(self, index: int) -> bytes:
        path = self.paths[index]
        content = read_bytes(path)
        if self.hashes is not None and hashlib.sha256(content).hexdigest() != self.hashes[index]:
            raise UserError(
                f"{path} has changed since it was indexed. Run `dvc repro --force "
                "--single-item index`, then run again."
            )
        return content


def decode_for_view(content: bytes, name: str, box: Sequence[float], size: int) -> Image.Image:
    # Twice the pixels needed, so that decoding a JPEG at reduced size does not show.
    needed = math.ceil(2 * size / min(box[2] - box[0], box[3] - box[1]))
    return decode_image(content, name, min_side=needed)
