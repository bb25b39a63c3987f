"""A domain's images by position, decoded on demand."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from pcam.data.images import decode_image
from pcam.data.views import Augmentation, augmented_view, plain_view, to_pixels
from pcam.errors import UserError


class ImageSet:
    """With `hashes` (SHA-256), a file that has changed since it was indexed is refused."""

    def __init__(self, paths: Sequence[str | Path], hashes: Sequence[str] | None = None) -> None:
        self.paths = paths
        self.hashes = hashes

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
        # Twice the pixels needed, so that decoding a JPEG at reduced size does not show.
        image = self._decode(index, math.ceil(2 * size / min(box[2] - box[0], box[3] - box[1])))
        if augmentation is None:
            return to_pixels(plain_view(image, box, size))
        random = np.random.default_rng(seed)
        return to_pixels(augmented_view(image, box, size, augmentation, random))

    def _decode(self, index: int, min_side: int) -> Image.Image:
        path = Path(self.paths[index])
        try:
            content = path.read_bytes()
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}. Restore the file.") from None
        if self.hashes is not None and hashlib.sha256(content).hexdigest() != self.hashes[index]:
            raise UserError(
                f"{path} has changed since it was indexed. Run `dvc repro --force "
                "--single-item index`, then run again."
            )
        return decode_image(content, str(path), min_side=min_side)
