"""A domain's images by position, decoded on demand."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from PIL import Image
from torch import Tensor

from pcam.data.decoding import AS_STORED, Decoding
from pcam.data.images import decode_image, read_bytes
from pcam.data.views import plain_view, to_pixels
from pcam.errors import UserError
from pcam.hashing import digest


class ImageSet:
    """With `hashes` (SHA-256), a file that has changed since it was indexed is refused."""

    def __init__(
        self,
        paths: Sequence[str | Path],
        hashes: Sequence[str] | None = None,
        decoding: Decoding | Sequence[Decoding] = AS_STORED,
    ) -> None:
        """`decoding` is that of all the images, or of each."""
        self.paths = paths
        self.hashes = hashes
        self.decodings = [decoding] * len(paths) if isinstance(decoding, Decoding) else decoding

    def __len__(self) -> int:
        return len(self.paths)

    def __add__(self, other: "ImageSet") -> "ImageSet":
        hashes = (
            None if self.hashes is None or other.hashes is None else [*self.hashes, *other.hashes]
        )
        return ImageSet([*self.paths, *other.paths], hashes, [*self.decodings, *other.decodings])

    def select(self, rows: Sequence[int]) -> "ImageSet":
        hashes = None if self.hashes is None else [self.hashes[row] for row in rows]
        decodings = [self.decodings[row] for row in rows]
        return ImageSet([self.paths[row] for row in rows], hashes, decodings)

    @property
    def decoding(self) -> Decoding:
        """That of most images."""
        return Counter(self.decodings).most_common(1)[0][0]

    def pixel_hashes(self) -> list[str]:
        """Images that have the same one decode to the same pixels."""
        assert self.hashes is not None
        return [
            sha256 if decoding == AS_STORED else digest([sha256, decoding.model_dump()])
            for sha256, decoding in zip(self.hashes, self.decodings, strict=True)
        ]

    def view(self, index: int, box: Sequence[float], size: int) -> Tensor:
        content, name = self._read(index), str(self.paths[index])
        image = decode_for_view(content, name, box, size, self.decodings[index])
        return to_pixels(plain_view(image, box, size))

    def _read(self, index: int) -> bytes:
        path = self.paths[index]
        content = read_bytes(path)
        if self.hashes is not None and hashlib.sha256(content).hexdigest() != self.hashes[index]:
            raise UserError(
                f"{path} has changed since it was indexed. Run again; in a workspace, first run "
                "`dvc repro --force --single-item index`."
            )
        return content


def decode_for_view(
    content: bytes, name: str, box: Sequence[float], size: int, decoding: Decoding = AS_STORED
) -> Image.Image:
    return decode_image(content, name, decoding, min_side=_needed_side(box, size))


def _needed_side(box: Sequence[float], size: int) -> int:
    """Twice the pixels of the view, so that decoding a JPEG at reduced size does not show."""
    return math.ceil(2 * size / min(box[2] - box[0], box[3] - box[1]))
