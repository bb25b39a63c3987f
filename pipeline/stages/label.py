"""The target's pseudo-labels, once for all the methods."""

from contextlib import nullcontext

from pcam import ranks
from pcam.steps.course import LearningSettings
from pcam.steps.label import Learning, label

from ..store import layout
from ..store.inputs import read_backbone
from ..store.plans import LabellingPlan, LearningPlan
from ..store.pseudo_labels import write_course, write_labelling
from ..store.stage import Stage
from ..store.task_features import read_task
from ..store.teachers import teachers_libraries
from .parts.processes import process_group, runtime_of
from .parts.resumable import Resumable

late_imports = teachers_libraries


def run(stage: Stage, source: str, target: str, seed: int) -> None:
    this = layout.Run(source, target, layout.BASELINE, seed)
    plan = LabellingPlan.read(stage.input(layout.LABELLING_PLAN))
    planned = LearningPlan.read(stage.input(layout.LEARNING_PLAN)).settings
    settings, runtime = LearningSettings.model_validate(planned), runtime_of(stage, bool(planned))
    title = f"labeller, {source} to {target}, seed {seed}"
    train = Resumable(stage, [], title, source=source, target=target, seed=seed)
    with process_group(runtime) if settings.labeller else nullcontext(), train:
        learning = Learning(settings, read_backbone(stage), seed, runtime, train)
        fused, own, course = label(read_task(stage, this, plan), learning)
        if ranks.rank() == 0:
            write_labelling(this.labels, fused, own)
            write_course(this.labels, course)
