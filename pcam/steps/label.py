"""The target's pseudo-labels: each labeller forms its own, and they are fused into one record."""

import logging
from typing import NamedTuple

from pcam import ranks
from pcam.devices import pick_device, working_on
from pcam.encoders.backbone import Backbone
from pcam.labelling.linear import EncoderFeatures
from pcam.labelling.pseudo_labels import Labelling, PseudoLabels, certainty
from pcam.labelling.screening import foreign_chance
from pcam.labelling.weighing import fused, trained_share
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
        return self.fused.labels if TEACHERS in self.own else None


def by_source_model(task: TaskFeatures) -> Labelling:
    source, target = task.extracted
    labels = PseudoLabels.of_one_model(target.probabilities)
    if task.table.allows_unknown:  # the backbone sees too little to raise a suspicion unasked
        features = [EncoderFeatures(source.reference, target.reference)]
        labels = labels._replace(foreign_chance=foreign_chance(features, task.table))
    return Labelling(labels)


def label(task: TaskFeatures, learning: Learning | None = None) -> TaskLabels:
    """The source model is the weakest, so it counts only for methods without teachers."""
    with working_on(pick_device(learning.runtime.device) if learning else None):
        return _label(task, learning)


def _label(task: TaskFeatures, learning: Learning | None) -> TaskLabels:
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
            if trained and course.trained_leads:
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
    trained = None
    if labeller and sure < labeller.below_certainty:
        log.info(
            "The teachers are only %.0f%% sure of the target, so a labeller is trained.", 100 * sure
        )
        trained = train_labeller(table, backbone, labeller, seed, runtime, train)
        share = trained_share(trained.steadiness, teachers.steadiness)
        log.info(
            "It has a steadiness of %.2f, and the teachers of %.2f, so it gets a weight of %.2f.",
            trained.steadiness,
            teachers.steadiness,
            share,
        )
        if share:
            return Course(
                resolution=labeller.resolution,
                unfamiliar=True,
                labeller=labeller,
                trained_share=share,
            ), trained
        trained = trained._replace(weights={})  # no student goes on from it
    closer = needs_closer_view(table, backbone, settings.closer_view, runtime)
    resolution = settings.closer_view if closer else 1.0
    return Course(resolution=resolution, unfamiliar=trained is not None), trained
