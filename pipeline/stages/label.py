"""The target's pseudo-labels, once for all the methods."""

from pcam.steps.label import label

from ..store import layout
from ..store.plans import LabellingPlan
from ..store.pseudo_labels import write_labelling
from ..store.stage import Stage
from ..store.teachers import teachers_libraries
from .parts.task_features import read_task

late_imports = teachers_libraries


def run(stage: Stage, source: str, target: str, seed: int) -> None:
    this = layout.Run(source, target, layout.BASELINE, seed)
    plan = LabellingPlan.read(stage.input(layout.LABELLING_PLAN))
    write_labelling(this.labels, *label(read_task(stage, this, plan)))
