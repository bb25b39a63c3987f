"""Features on disk, by the image's content. All workspaces of a user share them."""

import logging
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import islice

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pcam import ranks
from pcam.data.user_cache import cache_folder
from pcam.files import replacing
from pcam.hashing import digest

FORMAT_VERSION = 1

log = logging.getLogger(__name__)


class FeatureCache:
    """For one encoder and view, which `identity` names.

    Each write is a new file, so processes need no lock, and an interrupted pass loses little.
    """

    def __init__(self, identity: object) -> None:
        self._folder = cache_folder() / "features" / digest([FORMAT_VERSION, identity])
        self._writable = True

    def complete(
        self, hashes: Sequence[str], compute: Callable[[Tensor], Iterable[Tensor]]
    ) -> Tensor:
        """A row for each hash. `compute` gets the rows that are missing, if there are any.

        It yields their features in order, and each part is kept as soon as it comes.
        """
        known = ranks.from_first(self.read(hashes))  # all must share out the same images
        missing = {name: row for row, name in enumerate(hashes) if name not in known}
        names = iter(missing)
        for part in compute(torch.tensor([*missing.values()])) if missing else ():
            new = dict(zip(islice(names, len(part)), part, strict=True))
            if ranks.rank() == 0:
                self.write(new)
            known |= new
        return torch.stack([known[name] for name in hashes])

    def read(self, hashes: Collection[str]) -> dict[str, Tensor]:
        found, wanted = dict[str, Tensor](), set(hashes)
        for path in sorted(self._folder.glob("*.safetensors")):
            try:
                with safe_open(path, "pt") as file:
                    names = file.metadata()["images"].split()
                    if rows := [row for row, name in enumerate(names) if name in wanted]:
                        features = file.get_tensor("features")[rows]
                        found |= zip((names[row] for row in rows), features, strict=True)
            except (OSError, SafetensorError):
                continue  # its images are encoded again
        return found

    def write(self, features: Mapping[str, Tensor]) -> None:
        content = save(
            {"features": torch.stack([*features.values()])}, {"images": " ".join(features)}
        )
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
