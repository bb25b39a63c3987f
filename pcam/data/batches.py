"""Training batches. Each is a function of the seed and its number, so a run can resume anywhere."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pcam.data import distorting
from pcam.data.augmenting import CHANCES, Effects, canvas_boxes, canvas_side, draw_effects
from pcam.data.feeding import Cut
from pcam.data.image_set import ImageSet
from pcam.data.image_table import ImageTable
from pcam.data.views import WHOLE, Augmentation


class Batch(NamedTuple):
    """Normalised images (B, 3, S, S) and labels (B,). For paired methods, rows are pairs."""

    source: Tensor
    source_labels: Tensor
    target: Tensor | None = None
    pseudo_labels: Tensor | None = None


class LabelledFeatures(NamedTuple):
    """The target's features, with the class probabilities that someone gives its images."""

    features: Tensor
    probabilities: Tensor
    reference: Tensor | None = None
    """Its features from before any training, for the settings that join them."""
    propagated: bool = False
    """Whether the probabilities follow the target's neighbourhoods already."""


@dataclass(frozen=True)
class Task:
    """All that training may know."""

    table: ImageTable
    pretrained: Callable[[], nn.Module] | None = None
    """Makes the network as it was before training on the source, for a method that wants it."""
    reference: Callable[[Tensor | None], Tensor] | None = None
    """The target's features in that network, within boxes or whole."""
    teachers: Callable[[Tensor | None, Tensor | None], tuple[Tensor, LabelledFeatures]] | None = (
        None
    )
    """From each domain's boxes, or None, to the teachers' features of `source` and `target`."""
    renews_labels: bool = False
    """The student goes on from a trained labeller, and its answers join the labels each round."""
    unfamiliar: bool = False
    """Pretrained features are known to see the classes badly."""

    @property
    def source(self) -> ImageSet:
        """All that have a label to train on."""
        return self.table.labelled

    @property
    def source_labels(self) -> Tensor:
        return self.table.known_labels

    @property
    def target(self) -> ImageSet:
        return self.table.target


@dataclass(frozen=True)
class RoundData:
    """What a round of training draws from. Without pairs, each domain is drawn on its own."""

    pairs: Tensor | None = None
    pseudo_labels: Tensor | None = None
    source_boxes: Tensor | None = None
    target_boxes: Tensor | None = None
    source_rows: Tensor | None = None
    target_rows: Tensor | None = None
    """Without pairs, the rows to draw from, if not all. One that repeats is drawn more often."""

    def state_dict(self) -> dict[str, Tensor | None]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def sample(rows: Tensor, count: int) -> Tensor:
    """At most `count` of `rows`, the same ones each time."""
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:count]]


def sample_of_classes(labels: Tensor, count: int, classes: Tensor | None = None) -> Tensor:
    """At most `count` rows of each class, or of each of `classes`."""
    wanted = labels.unique() if classes is None else classes
    return torch.cat([sample((labels == each).nonzero()[:, 0], count) for each in wanted])


@lru_cache(maxsize=8)
def _shuffled(count: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(count)


def draw(count: int, positions: range, seed: tuple[int, ...]) -> list[int]:
    """These positions of an endless sequence of shuffles of `range(count)`."""
    return [int(_shuffled(count, (*seed, p // count))[p % count]) for p in positions]


class BatchPlan(NamedTuple):
    """A batch before any image is read. The source's rows come first, then any of the target."""

    canvases: list[Cut]
    effects: Effects
    distortions: Tensor
    source_labels: Tensor
    pseudo_labels: Tensor | None = None


@dataclass(frozen=True)
class Batches:
    """The plan of each batch of a run, by its number. `Loader.load` carries them out."""

    task: Task
    round_data: RoundData
    batch_size: int
    image_size: int
    augmentation: Augmentation
    seed: int
    centre_crop: float = 1.0
    """The share of each side that prediction keeps."""

    def __getitem__(self, number: int) -> BatchPlan:
        task, round_data = self.task, self.round_data
        positions = range(number * self.batch_size, (number + 1) * self.batch_size)
        if round_data.pairs is not None:
            chosen = draw(len(round_data.pairs), positions, (self.seed, 0))
            sources, targets = round_data.pairs[chosen].T.tolist()
        else:
            sources = self._drawn(round_data.source_rows, self._all_sources, positions, 1)
            targets = self._drawn(round_data.target_rows, task.table.trained_on, positions, 2)
        domains = [(task.source, sources, round_data.source_boxes)]
        if targets:
            domains.append((task.target, targets, round_data.target_boxes))
        boxes = np.vstack([self._boxes(known, rows) for _, rows, known in domains])
        chances, distortions = (
            np.vstack([self._chances(positions, first + n, count) for n in range(len(domains))])
            for first, count in ((3, CHANCES), (5, distorting.CHANCES))
        )
        side = canvas_side(self.image_size, self.augmentation, round_data.target_boxes is not None)
        drawn = [(images, row) for images, rows, _ in domains for row in rows]
        regions = canvas_boxes(boxes, self.augmentation).tolist()
        labels = round_data.pseudo_labels if targets else None
        return BatchPlan(
            [Cut(*image, tuple(box), side) for image, box in zip(drawn, regions, strict=True)],
            draw_effects(boxes, self.augmentation, chances),
            torch.from_numpy(distortions).float(),
            task.source_labels[sources],
            None if labels is None else labels[targets],
        )

    @cached_property
    def _all_sources(self) -> Tensor:
        return torch.arange(len(self.task.source))

    def _drawn(self, rows: Tensor | None, usual: Tensor, places: range, stream: int) -> list[int]:
        rows = usual if rows is None else rows
        return rows[draw(len(rows), places, (self.seed, stream))].tolist() if len(rows) else []

    def _boxes(self, known: Tensor | None, rows: list[int]) -> np.ndarray:
        """A box was found in the central crop, and grows as that crop grows to the whole image.

        Otherwise the augmentation's zoom would crop it a second time.
        """
        if known is None:
            return np.tile(WHOLE, (len(rows), 1))
        boxes = known[rows].double().numpy()
        margins = (boxes[:, 2:] - boxes[:, :2]) * (1 / self.centre_crop - 1) / 2
        return (boxes + np.hstack([-margins, margins])).clip(0, 1)

    def _chances(self, positions: range, stream: int, count: int) -> np.ndarray:
        """A position's numbers are the same in a batch of any size."""
        bits = np.random.PCG64((self.seed, stream)).advance(positions.start * count)
        return np.random.Generator(bits).random((len(positions), count))
