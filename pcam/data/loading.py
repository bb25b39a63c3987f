"""Brings batches from disk to the device, and runs a function over a whole domain."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms.v2.functional import rgb_to_grayscale

from pcam import ranks
from pcam.data.image_set import ImageSet
from pcam.data.views import Preprocessing, normalise
from pcam.errors import UserError
from pcam.progress import track


@dataclass(frozen=True)
class Views(Dataset):
    """Plain views of `images`: each within its box, all or only those at `indices`."""

    images: ImageSet
    boxes: Tensor
    size: int
    indices: Tensor | None = None
    mirrored: bool = False
    grey: bool = False

    def __len__(self) -> int:
        return len(self.images if self.indices is None else self.indices)

    def __getitem__(self, position: int) -> Tensor:
        index = position if self.indices is None else int(self.indices[position])
        view = self.images.view(index, self.boxes[index].tolist(), self.size)
        view = view.flip(-1) if self.mirrored else view
        return rgb_to_grayscale(view, num_output_channels=3) if self.grey else view


@dataclass(frozen=True)
class _SideBySide(Dataset):
    columns: Sequence[Views | Tensor]

    def __getitem__(self, positions: range) -> list[Tensor]:
        return [torch.stack([views[p] for p in positions]) for views in self.columns]


@dataclass(frozen=True)
class _Guarded(Dataset):
    """Hands a user's error back whole: a worker process would wrap it in a traceback."""

    batches: Dataset

    def __getitem__(self, key: Any) -> Any:
        try:
            return self.batches[key]
        except UserError as error:
            return UserError(str(error))


def _unchanged(batch: Any) -> Any:
    return batch


def _obey_only_the_parent(worker: int) -> None:
    """Slurm sends SIGTERM to a whole job. A worker's death would cost the parent its checkpoint."""
    parent = multiprocessing.parent_process()
    if parent is None or not hasattr(signal, "sigwaitinfo"):
        return

    def wait() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent.pid:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=wait, daemon=True).start()


@dataclass(frozen=True)
class Loader:
    preprocessing: Preprocessing
    device: torch.device
    workers: int = 0
    batch_size: int = 32
    """For scans. Training batches come ready made."""

    def load(self, batches: Dataset, keys: Sequence[Any]) -> Iterator[list[Tensor | None]]:
        """Each batch's tensors on the device, with pixels normalised."""
        loader = DataLoader(
            _Guarded(batches),
            batch_size=None,
            sampler=keys,
            collate_fn=_unchanged,
            num_workers=self.workers,
            worker_init_fn=_obey_only_the_parent,
            pin_memory=self.device.type == "cuda",
            generator=torch.Generator(),  # or the loader would draw from the global one
        )
        for batch in loader:
            if isinstance(batch, UserError):
                raise batch
            yield [None if part is None else self._place(part) for part in batch]

    def views(
        self,
        images: ImageSet,
        boxes: Tensor | None = None,
        scale: int = 1,
        rows: Tensor | None = None,
    ) -> Views:
        """Views within `boxes`, or as the model sees any image, at `scale` times its size."""
        if boxes is None:
            boxes = torch.tensor(self.preprocessing.box).expand(len(images), 4)
        return Views(images, boxes, self.preprocessing.size * scale, rows)

    @torch.no_grad()
    def scan(
        self,
        function: Callable[..., Sequence[Tensor]],
        *columns: Views | Tensor,
        quiet: bool = False,
    ) -> list[Tensor]:
        """Call `function` on batches from each column, and join its results on the CPU.

        Ranks share the batches out, and each gets every row exactly once, in order.
        """
        rows = range(len(columns[0]))
        batches = ranks.share([rows[i : i + self.batch_size] for i in rows[:: self.batch_size]])
        loaded = self.load(_SideBySide(columns), batches)
        loaded = loaded if quiet else track(loaded, "scanning", len(batches))
        results = ranks.gather([[part.cpu() for part in function(*batch)] for batch in loaded])
        return [torch.cat(parts) for parts in zip(*results, strict=True)]

    @cached_property
    def _statistics(self) -> Tensor:
        return torch.tensor([self.preprocessing.mean, self.preprocessing.std], device=self.device)

    def _place(self, tensor: Tensor) -> Tensor:
        tensor = tensor.to(self.device, non_blocking=self.device.type == "cuda")
        return normalise(tensor, *self._statistics) if tensor.dtype == torch.uint8 else tensor
