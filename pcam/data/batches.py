"""Training batches. Each is a function of the seed and its number, so a run can resume anywhere."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pcam.data.hints import Hints
from pcam.data.image_set import ImageSet
from pcam.data.views import WHOLE, Augmentation


class Batch(NamedTuple):
    """Normalised images (B, 3, S, S) and labels (B,). For paired methods, rows are pairs."""

    source: Tensor
    source_labels: Tensor
    target: Tensor | None = None
    pseudo_labels: Tensor | None = None


class Lesson(NamedTuple):
    """The teachers' features of each domain, and their fused logits for the target."""

    source: Tensor
    target: Tensor
    logits: Tensor


@dataclass(frozen=True)
class Task:
    """All that training may know. The only target labels in it are those of `hints`."""

    source: ImageSet
    source_labels: Tensor
    target: ImageSet | None = None
    pretrained: Callable[[], nn.Module] | None = None
    """Makes the ViT as it was before training on the source, for a method that wants it."""
    reference: Callable[[Tensor | None], Tensor] | None = None
    """The target's features in that ViT, within boxes or whole: a `ReferenceFeatures`."""
    teacher: Callable[[Tensor | None, Tensor | None], Lesson] | None = None
    """Takes the source's and the target's boxes, or None for whole images: a `Teaching`."""
    hints: Hints | None = None


@dataclass(frozen=True)
class RoundData:
    """What a round of training draws from. Without pairs, each domain is drawn on its own."""

    pairs: Tensor | None = None
    pseudo_labels: Tensor | None = None
    source_boxes: Tensor | None = None
    target_boxes: Tensor | None = None

    def state_dict(self) -> dict[str, Tensor | None]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def sample(rows: Tensor, count: int) -> Tensor:
    """At most `count` of `rows`, the same ones each time."""
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:count]]


@lru_cache(maxsize=8)
def _shuffled(count: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(count)


def draw(count: int, positions: range, seed: tuple[int, ...]) -> list[int]:
    """These positions of an endless sequence of shuffles of `range(count)`."""
    return [int(_shuffled(count, (*seed, p // count))[p % count]) for p in positions]


@dataclass(frozen=True)
class Batches(torch.utils.data.Dataset):
    """Batch `number` of a run, as uint8 pixels."""

    task: Task
    round_data: RoundData
    batch_size: int
    image_size: int
    augmentation: Augmentation
    seed: int

    def __getitem__(self, number: int) -> Batch:
        task, round_data = self.task, self.round_data
        positions = range(number * self.batch_size, (number + 1) * self.batch_size)
        if round_data.pairs is not None:
            chosen = draw(len(round_data.pairs), positions, (self.seed, 0))
            sources, targets = round_data.pairs[chosen].T.tolist()
        else:
            sources = draw(len(task.source), positions, (self.seed, 1))
            targets = self._targets(positions) if task.target else []
        source = self._views(task.source, sources, round_data.source_boxes, positions, stream=3)
        if task.target is None:
            return Batch(source, task.source_labels[sources])
        target = self._views(task.target, targets, round_data.target_boxes, positions, stream=4)
        labels = round_data.pseudo_labels
        return Batch(
            source, task.source_labels[sources], target, None if labels is None else labels[targets]
        )

    def _targets(self, positions: range) -> list[int]:
        assert self.task.target is not None
        rows = self.task.hints.usable if self.task.hints else torch.arange(len(self.task.target))
        return rows[draw(len(rows), positions, (self.seed, 2))].tolist()

    def _views(
        self,
        images: ImageSet,
        indices: list[int],
        boxes: Tensor | None,
        positions: range,
        stream: int,
    ) -> Tensor:
        views = []
        for index, position in zip(indices, positions, strict=True):
            box = WHOLE if boxes is None else boxes[index].tolist()
            seed = (self.seed, stream, position)
            views.append(images.view(index, box, self.image_size, self.augmentation, seed))
        return torch.stack(views)
