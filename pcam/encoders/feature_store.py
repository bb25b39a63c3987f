"""Features on disk, by the image's content. All workspaces of a user share them."""

import hashlib
import logging
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import islice
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pcam import ranks
from pcam.files import cache_folder, replacing
from pcam.hashing import digest, file_hash
from pcam.imports import import_closure

FORMAT_VERSION = 2
"""Version 1 does not say which code made its features, so they are computed again."""
_LIBRARIES = ("torch", "torchvision", "timm", "transformers", "pillow", "tifffile")

log = logging.getLogger(__name__)


class FeatureStore:
    """For one encoder and view, which `identity` names, and for the code of `module`.

    Each write is a new file, so processes need no lock, and an interrupted pass loses little.
    """

    def __init__(self, module: str, identity: object) -> None:
        key = digest([FORMAT_VERSION, _code_behind(module), identity])
        self._folder = cache_folder() / "features" / key
        self._writable = True

    def complete(
        self, hashes: Sequence[str], compute: Callable[[Tensor], Iterable[Tensor]]
    ) -> Tensor:
        """A row for each hash. `compute` gets the rows that are missing, if there are any.

        It yields their features in order, and each part is kept as soon as it comes.
        """
        known = self._read_by_first_rank(hashes)
        missing = {name: row for row, name in enumerate(hashes) if name not in known}
        names = iter(missing)
        for part in compute(torch.tensor([*missing.values()])) if missing else ():
            new = dict(zip(islice(names, len(part)), part, strict=True))
            if ranks.rank() == 0:
                self.write(new)
            known |= new
        return torch.stack([known[name] for name in hashes])

    def _read_by_first_rank(self, hashes: Collection[str]) -> dict[str, Tensor]:
        """All ranks must share out the same images."""
        found = self.read(hashes) if ranks.rank() == 0 else {}
        if ranks.count() == 1:
            return found
        # As one tensor: each row alone would be pickled with all the rows of its file.
        names, rows = ranks.from_first(([*found], torch.stack([*found.values()]) if found else ()))
        return dict(zip(names, rows, strict=True))

    def read(self, hashes: Collection[str]) -> dict[str, Tensor]:
        found, wanted = dict[str, Tensor](), set(hashes)
        for path in sorted(self._folder.glob("*.safetensors")):
            try:
                with safe_open(path, "pt") as file:
                    names = file.metadata()["images"].split()
                    if rows := [row for row, name in enumerate(names) if name in wanted]:
                        features = file.get_tensor("features")
                        if file.metadata()["sha256"] == _checksum(names, features):
                            found |= zip((names[r] for r in rows), features[rows], strict=True)
            except (KeyError, OSError, SafetensorError, TypeError):
                continue  # its images are encoded again
        return found

    def write(self, features: Mapping[str, Tensor]) -> None:
        rows = torch.stack([*features.values()])
        metadata = {"images": " ".join(features), "sha256": _checksum([*features], rows)}
        content = save({"features": rows}, metadata)
        try:
            if self._writable:
                with replacing(self._folder / f"{uuid.uuid4().hex}.safetensors") as draft:
                    draft.write_bytes(content)
        except OSError as error:
            self._writable = False
            log.warning(
                "Cannot keep features in %s (%s), so the next run encodes them again. Set "
                "PCAM_CACHE_DIR to another folder.",
                self._folder,
                error.strerror,
            )


def _checksum(names: Sequence[str], features: Tensor) -> str:
    found = hashlib.sha256(f"{features.dtype} {[*features.shape]} {' '.join(names)}".encode())
    found.update(features.contiguous().view(torch.uint8).numpy().data)
    return found.hexdigest()


@cache
def _code_behind(module: str) -> str:
    """A digest of all that it imports of pcam, and of the versions of the libraries."""
    root = Path(__file__).parents[2]
    paths = import_closure([module], lambda package: [root] * (package == "pcam"))
    code = {path.as_posix(): file_hash(root / path) for path in paths}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            code[library] = version(library)
    return digest(code)
