"""The target's pseudo-labels: each labeller forms its own, and they are fused into one record."""

import logging
from typing import NamedTuple

import torch

from pcam import ranks
from pcam.encoders.backbone import Backbone
from pcam.labelling.linear import EncoderFeatures
from pcam.labelling.pseudo_labels import Labelling, PseudoLabels, certainty
from pcam.labelling.screening import foreign_chance
from pcam.labelling.weighing import fused, share_against
from pcam.runtime import RuntimeSettings
from pcam.steps.course import TRAINED, Course, LearningSettings
from pcam.steps.extract import TaskFeatures
from pcam.steps.trained_labeller import train_labeller
from pcam.steps.view_size import needs_closer_view
from pcam.training.job import Train

SOURCE_MODEL, TEACHERS = "source_model", "teachers"

log = logging.getLogger(__name__)


class Learning(NamedTuple):
    """All that it takes to learn a domain."""

    settings: LearningSettings
    backbone: Backbone
    seed: int
    runtime: RuntimeSettings
    train: Train


class TaskLabels(NamedTuple):
    fused: Labelling
    """It has each labeller's weights under that labeller's name."""
    own: dict[str, PseudoLabels]
    course: Course

    @property
    def judged_by(self) -> PseudoLabels | None:
        """What the verdict goes by. None where the source model is the only labeller."""
        return self.fused.labels if self.course.trained_leads else self.own.get(TEACHERS)


def by_source_model(task: TaskFeatures) -> Labelling:
    source, target = task.extracted
    chances, nothing = target.probabilities, torch.zeros(len(task.table.target))
    foreign = nothing
    if task.table.allows_unknown:  # the backbone sees too little to raise a suspicion unasked
        foreign = foreign_chance([EncoderFeatures(source.reference, target.reference)], task.table)
    return Labelling(PseudoLabels(chances, chances, foreign, nothing, 1 - chances.amax(dim=1)))


def label(task: TaskFeatures, learning: Learning | None = None) -> TaskLabels:
    """The source model is the weakest, so it counts only for methods without teachers."""
    found, course = {SOURCE_MODEL: by_source_model(task)}, Course()
    labels = found[SOURCE_MODEL].labels
    if task.teachers:
        found[TEACHERS] = task.teachers.label()
        labels = found[TEACHERS].labels
        # From random weights, so short a training would learn nothing.
        if learning and learning.backbone.card.pretrained:
            course, trained = _learn(task, found[TEACHERS], learning)
            if trained:
                found[TRAINED] = trained
                labels = fused(labels, trained.labels, course.trained_share)
    weights = {f"{n}.{k}": v for n, each in found.items() for k, v in each.weights.items()}
    own = {name: each.labels for name, each in found.items()}
    return TaskLabels(Labelling(labels, weights), own, course)


def _learn(
    task: TaskFeatures, teachers: Labelling, learning: Learning
) -> tuple[Course, Labelling | None]:
    settings, backbone, seed, runtime, train = learning
    table, labeller = task.table.screened(teachers.labels.foreign), settings.labeller
    sure = ranks.from_first(certainty(teachers.labels.calibrated[~teachers.labels.suspects]))
    if labeller is None or not sure < labeller.below_certainty:
        closer = needs_closer_view(table, backbone, settings.closer_view, runtime)
        return Course(resolution=settings.closer_view if closer else 1.0), None
    log.info(
        "The teachers are only %.0f%% sure of the target, so a labeller is trained.", 100 * sure
    )
    resolution = labeller.resolution
    size = backbone.size_at(resolution)
    trained = train_labeller(table, backbone, labeller, size, seed, runtime, train)
    share = share_against(trained.steadiness, teachers.steadiness)
    log.info(
        "It has a steadiness of %.2f, and the teachers of %.2f, so it gets a weight of %.2f.",
        trained.steadiness,
        teachers.steadiness,
        share,
    )
    return Course(resolution=resolution, labeller=labeller, trained_share=share), trained
