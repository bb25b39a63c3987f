"""A task's stored features, as the steps from `label` on take them."""

from typing import cast

import torch

from pcam.encoders.settings import TeacherSettings
from pcam.labelling.teachers import Teachers
from pcam.steps.extract import DomainFeatures, SourceModelFeatures, TaskFeatures

from . import layout
from .features import SourceFeatures, TargetFeatures
from .inputs import read_image_table
from .plans import LabellingPlan
from .stage import Stage
from .tables import Table
from .teachers import read_features


class _Tensors:
    """A table's columns, each read on first use."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __getattr__(self, name: str) -> torch.Tensor:
        return torch.from_numpy(getattr(self._table, name))


def read_task(stage: Stage, run: layout.Run, plan: LabellingPlan) -> TaskFeatures:
    options = plan.model_dump(include={"unknown", "set_aside", "known_loss"})
    table, teachers = read_image_table(stage, run.source, run.target, **options), None
    folder = stage.input(layout.features(run.source, run.target, run.seed))
    tables = (SourceFeatures(folder), TargetFeatures(folder))
    extracted = SourceModelFeatures(*(cast(DomainFeatures, _Tensors(each)) for each in tables))
    if plan.teachers:
        stored = [read_features(stage.input(layout.teacher_features(name))) for name in run[:2]]
        source, target = ([*map(torch.from_numpy, features)] for _, features in stored)
        settings = TeacherSettings.model_validate(plan.teachers)
        teachers = Teachers.of(settings, stored[0][0].cards, source, target, table)
    return TaskFeatures(table, extracted, teachers)
