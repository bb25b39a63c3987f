"""The teachers of a run, from the features that `pair` hands on."""

import torch

from pcam.teachers.settings import TeacherSettings
from pcam.teachers.teaching import Encoded, Teaching

from ..store import layout
from ..store.domains import source_labels
from ..store.plans import Values
from ..store.stage import Stage
from ..store.teachers import read_features
from .inputs import read_task
from .processes import runtime_of


def read_teaching(stage: Stage, run: layout.Run, teachers: Values) -> Teaching:
    task, labels = read_task(stage, run.source, run.target), source_labels(stage, run.source)
    pinned, of_source = read_features(run.pairs / "source")
    _, of_target = read_features(run.pairs / "target")
    encoded = [
        Encoded(card, torch.from_numpy(ours[labels.rows]), torch.from_numpy(theirs))
        for card, ours, theirs in zip(pinned.cards, of_source, of_target, strict=True)
    ]
    settings = TeacherSettings.model_validate(teachers)
    return Teaching(settings, encoded, task, labels.classes, runtime_of(stage))
