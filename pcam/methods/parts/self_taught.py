"""The trained labeller's method: it learns the source, and then its own surest answers too."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam.data.batches import Batch, RoundData, Task
from pcam.data.image_table import NO_LABEL
from pcam.data.loading import Loader
from pcam.labelling.propagation import among_neighbours
from pcam.labelling.weighing import LABELLER_SMOOTHING
from pcam.methods.base import Inference, Method, MethodSettings, both_domains
from pcam.networks.architecture import Network
from pcam.networks.layers import run_network

_SOURCE_ALONE = 0.4
"""The share of the training before it first labels the target."""
_FIRST_KEPT, _FIRST_PULL, _LAST_PULL = 0.3, 1.0, 0.2


class SelfTaught(Method):
    needs_vit = False
    progress: Tensor
    """A buffer, so that a checkpoint keeps it."""

    def __init__(self, vit: Network, settings: MethodSettings | None = None) -> None:
        super().__init__(vit, settings or MethodSettings(label_smoothing=LABELLER_SMOOTHING))
        self.register_buffer("progress", torch.zeros(()))

    def forward(self, batch: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        self.progress = torch.as_tensor(progress)
        images, labels = batch.source, batch.source_labels
        if batch.pseudo_labels is not None:
            images, labels = both_domains(batch), torch.cat([labels, batch.pseudo_labels])
        return {"labels": self.source_loss(run_network(self.vit, images)[1], labels)}

    def prepare(self, task: Task, loader: Loader, given: RoundData) -> RoundData:
        labels = task.source_labels
        return RoundData(source_rows=evened(labels, 1.0), target_rows=labels[:0])

    def refresh(
        self, task: Task, loader: Loader, previous: RoundData, target: Inference
    ) -> RoundData:
        stage = (float(self.progress) - _SOURCE_ALONE) / (1 - _SOURCE_ALONE)
        if stage < 0:
            return previous
        rows, pull = task.table.trained_on, _FIRST_PULL + stage * (_LAST_PULL - _FIRST_PULL)
        chances = target.probabilities[rows]
        # A class that the source alone hardly finds gets its chance. Later, the target's shares
        # are left nearly as the model sees them.
        chances = F.normalize(chances / (chances.mean(dim=0) + 1e-6) ** pull, p=1, dim=1)
        chances = among_neighbours(target.features[rows], chances)

        labels = task.table.target_labels.clone()
        labels[rows] = torch.where(labels[rows] == NO_LABEL, chances.argmax(dim=1), labels[rows])
        sureness = chances.gather(1, labels[rows, None])[:, 0]
        kept = rows[surest(labels[rows], sureness, _FIRST_KEPT + stage * (1 - _FIRST_KEPT))]
        drawn = kept[evened(labels[kept], 0.5)]
        return RoundData(None, labels, source_rows=previous.source_rows, target_rows=drawn)


def surest(labels: Tensor, sureness: Tensor, share: float) -> Tensor:
    """The rows of that share of each class."""
    order = sureness.argsort(descending=True, stable=True)
    classes = (order[labels[order] == each] for each in labels.unique())
    return torch.cat([rows[: math.ceil(share * len(rows))] for rows in classes])


def evened(labels: Tensor, power: float) -> Tensor:
    """Rows, of which the rarer classes' repeat. At a `power` of 1, all classes are of one size."""
    counts = torch.bincount(labels)
    sizes = (counts * (counts.max() / counts.clamp(min=1)) ** power).round().long().tolist()
    members = ((labels == each).nonzero()[:, 0] for each in range(len(counts)))
    both = zip(members, sizes, strict=True)
    return torch.cat([rows[torch.arange(size) % len(rows)] for rows, size in both if size])
