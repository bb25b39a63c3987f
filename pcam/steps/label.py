"""The target's pseudo-labels: each labeller forms its own, and they are fused into one record."""

from typing import Protocol

import torch

from pcam.labelling.linear import EncoderFeatures
from pcam.labelling.pseudo_labels import Labelling, PseudoLabels, fused
from pcam.labelling.screening import foreign_chance
from pcam.steps.extract import TaskFeatures

SOURCE_MODEL = "source_model"


class Labeller(Protocol):
    def __call__(self, task: TaskFeatures) -> Labelling | None:
        """None if the task lacks what it needs."""


def by_source_model(task: TaskFeatures) -> Labelling:
    source, target = task.extracted
    chances, nothing = target.probabilities, torch.zeros(len(task.table.target))
    foreign = nothing
    if task.table.allows_unknown:  # the backbone sees too little to raise a suspicion unasked
        foreign = foreign_chance([EncoderFeatures(source.reference, target.reference)], task.table)
    return Labelling(PseudoLabels(chances, chances, foreign, nothing, 1 - chances.amax(dim=1)))


def by_teachers(task: TaskFeatures) -> Labelling | None:
    return task.teachers.label() if task.teachers else None


LABELLERS: dict[str, Labeller] = {SOURCE_MODEL: by_source_model, "teachers": by_teachers}


def label(task: TaskFeatures) -> tuple[Labelling, dict[str, PseudoLabels]]:
    """The fused labels, with each labeller's weights under its name, and each labeller's own.

    The source model is the weakest, so it counts only alone, and for methods without teachers.
    """
    found = {name: each for name, labeller in LABELLERS.items() if (each := labeller(task))}
    own = {name: each.labels for name, each in found.items()}
    counted = [labels for name, labels in own.items() if name != SOURCE_MODEL or len(own) == 1]
    weights = {f"{n}.{k}": v for n, each in found.items() for k, v in each.weights.items()}
    return Labelling(fused(counted), weights), own
