"""A run's task with its hints, and its teachers, from the features that `pair` hands on."""

import torch

from pcam.data.batches import Task
from pcam.evaluation.estimate import Beliefs
from pcam.pseudo_labels.propagation import class_directions
from pcam.recipe.source_model import with_hints
from pcam.teachers.evidence import Evidence
from pcam.teachers.screening import screened
from pcam.teachers.settings import TeacherSettings
from pcam.teachers.teaching import Encoded, Teaching

from ..store import layout
from ..store.domains import given_images, source_labels
from ..store.features import SourceFeatures, TargetFeatures
from ..store.pairs import PAIRING_FILE, PairingRecord
from ..store.plans import PairingPlan
from ..store.runs import TeacherBeliefs
from ..store.stage import Stage
from ..store.teachers import read_features
from .inputs import read_task
from .processes import runtime_of


def read_teaching(
    stage: Stage, run: layout.Run, plan: PairingPlan | None = None
) -> tuple[Task, Teaching | None]:
    """Only the stage `pair` gives `plan`. Later ones read its record."""
    given = plan or PairingRecord.read(stage.input(run.pairs) / PAIRING_FILE)
    task = read_task(stage, run.source, run.target)
    task = with_hints(task, given_images(stage, run.source), given.unknown)
    if not given.teachers:
        return _screened_by_backbone(task, run), None
    labels = source_labels(stage, run.source)
    pinned, of_source = read_features(run.pairs / "source")
    _, of_target = read_features(run.pairs / "target")
    encoded = [
        Encoded(card, torch.from_numpy(ours[labels.rows]), torch.from_numpy(theirs))
        for card, ours, theirs in zip(pinned.cards, of_source, of_target, strict=True)
    ]
    settings = TeacherSettings.model_validate(given.teachers)
    teaching = Teaching(settings, encoded, task, labels.classes, runtime_of(stage))
    return teaching.task, teaching


def write_beliefs(run: layout.Run, teaching: Teaching | None, beliefs: Beliefs | None) -> None:
    if teaching and beliefs:
        views = [each.target for each in teaching.evidence]
        directions = class_directions(views, beliefs.probabilities.shape[1])
        TeacherBeliefs.write(run.record, **beliefs._asdict(), directions=directions)


def _screened_by_backbone(task: Task, run: layout.Run) -> Task:
    if task.hints is None:  # and the features, which can be large, are not read
        return task
    folder = layout.features(run.source, run.target, run.seed)
    source, target = SourceFeatures(folder).reference, TargetFeatures(folder).reference
    return screened(task, [Evidence(torch.from_numpy(source), torch.from_numpy(target), None)])
