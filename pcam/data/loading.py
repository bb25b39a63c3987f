"""Brings batches from disk to the device, and runs a function over a whole domain."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, TypeVar

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import rgb_to_grayscale

from pcam import ranks
from pcam.data.augmenting import Effects, augment
from pcam.data.batches import Batch, Batches, Task, sample
from pcam.data.distorting import distort, distorts, styles_of
from pcam.data.feeding import Cut, KeptCuts, Stacks, decoding_pool, feed
from pcam.data.image_set import ImageSet
from pcam.data.views import WHOLE, Preprocessing, normalise
from pcam.errors import memory_advice
from pcam.kernels import inferring
from pcam.progress import track

T = TypeVar("T")

_STYLES = 128


@dataclass(frozen=True)
class Views:
    """Plain views of `images`: each within its box, all or only those at `indices`."""

    images: ImageSet
    boxes: Tensor
    size: int
    indices: Tensor | None = None
    mirrored: bool = False
    grey: bool = False

    def __len__(self) -> int:
        return len(self.images if self.indices is None else self.indices)

    def cuts(self, positions: slice) -> list[Cut]:
        rows = range(len(self))[positions] if self.indices is None else self.indices[positions]
        return [
            Cut(self.images, r, tuple(self.boxes[r].tolist()), self.size) for r in map(int, rows)
        ]

    def styled(self, pixels: Tensor) -> Tensor:
        pixels = pixels.flip(-1) if self.mirrored else pixels
        return rgb_to_grayscale(pixels, num_output_channels=3) if self.grey else pixels


@dataclass(frozen=True)
class Loader:
    preprocessing: Preprocessing
    device: torch.device
    workers: int = 0
    batch_size: int = 32
    """For scans. Training batches come ready made."""
    precision: torch.dtype = torch.float32
    """Of scans."""
    kept: KeptCuts = field(default_factory=KeptCuts)
    pool: Executor | None = None

    @contextmanager
    def lasting(self) -> Iterator[Self]:
        """A loader for many short scans, which would each start their own workers."""
        if not self.workers:
            yield self
            return
        with decoding_pool(self.workers) as pool:
            yield replace(self, pool=pool)

    def load(self, batches: Batches, numbers: Iterable[int]) -> Generator[Batch, None, None]:
        """Augmented and normalised, on the device."""
        plans, changes = (batches[number] for number in numbers), batches.augmentation
        styles = self._styles(batches.task) if changes.restyle else torch.empty(0)
        for plan, (canvases,) in self._pixels((plan, [plan.canvases]) for plan in plans):
            effects = Effects._make(map(self._place, plan.effects))
            views = augment(canvases / 255, effects, batches.image_size, changes)
            if distorts(changes):
                views = distort(views, self._place(plan.distortions), styles, changes)
            source, target = normalise(views, *self._statistics).tensor_split([batches.batch_size])
            yield Batch(
                source,
                self._place(plan.source_labels),
                target if len(target) else None,
                None if plan.pseudo_labels is None else self._place(plan.pseudo_labels),
            )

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
        starts = range(0, len(columns[0]), self.batch_size)
        parts = ranks.share([slice(start, start + self.batch_size) for start in starts])
        batches = self._side_by_side(columns, parts)
        results, remedy = [], f"Set runtime.scan_batch_size below {self.batch_size}."
        for batch in batches if quiet else track(batches, "scanning", len(parts)):
            with memory_advice(remedy), inferring(self.device, self.precision):
                results.append([_at_least_float32(each).cpu() for each in function(*batch)])
        return [torch.cat(each) for each in zip(*ranks.gather(results), strict=True)]

    def _styles(self, task: Task) -> Tensor:
        """Of a sample of the target, or of the source where training has no target."""
        images = task.target or task.source
        rows = sample(torch.arange(len(images)), _STYLES).tolist()
        cuts = [Cut(images, row, WHOLE, self.preprocessing.size) for row in rows]
        ((_, (pixels,)),) = self._pixels([(None, [cuts])])
        return styles_of(pixels / 255)

    def _side_by_side(
        self, columns: Sequence[Views | Tensor], parts: Sequence[slice]
    ) -> Iterator[list[Tensor]]:
        views = [column for column in columns if isinstance(column, Views)]
        for part, stacks in self._pixels((p, [each.cuts(p) for each in views]) for p in parts):
            yield [
                normalise(column.styled(stacks.pop(0)), *self._statistics)
                if isinstance(column, Views)
                else self._place(column[part])
                for column in columns
            ]

    def _pixels(self, batches: Iterable[tuple[T, Stacks]]) -> Iterator[tuple[T, list[Tensor]]]:
        """Each stack as (B, 3, side, side) of uint8, on the device."""
        pinned = self.device.type == "cuda"
        for other, stacks in feed(batches, self.kept, self.workers, pinned, self.pool):
            yield other, [self._place(stack).permute(0, 3, 1, 2).contiguous() for stack in stacks]

    @cached_property
    def _statistics(self) -> Tensor:
        return self._place(torch.tensor([self.preprocessing.mean, self.preprocessing.std]))

    def _place(self, tensor: Tensor) -> Tensor:
        if self.device.type != "cuda":
            return tensor.to(self.device)
        return tensor.pin_memory().to(self.device, non_blocking=True)


def _at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor
