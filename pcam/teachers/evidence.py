"""What each encoder knows of a task, and one head that adds up what they learn from the source."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pcam.teachers.heads import Head, class_shares


class Evidence(NamedTuple):
    """What one encoder knows of a task. Features are unit rows."""

    source: Tensor
    target: Tensor
    names: Tensor | None
    """(classes, width), if it has a text tower."""


def trust_in_names(source: Tensor, labels: Tensor, names: Tensor) -> float:
    """The square of the names' class-mean accuracy on the source, above chance. From 0 to 1."""
    right = ((source @ names.T).argmax(dim=1) == labels).float()
    accuracy, chance = float(right @ class_shares(labels)), 1 / len(names)
    return max(0.0, (accuracy - chance) / (1 - chance)) ** 2


def added(evidence: Sequence[Evidence], probes: Sequence[Head], labels: Tensor) -> Head:
    """Log-probabilities add up as logits do, so the probes and the names make one head."""
    weights = [
        weight if names is None else weight + trust_in_names(source, labels, names) * names
        for (source, _, names), (weight, _) in zip(evidence, probes, strict=True)
    ]
    return Head(torch.cat(weights, dim=1), torch.stack([each.bias for each in probes]).sum(dim=0))
