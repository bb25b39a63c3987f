"""Makes one method's model for one task, and stores its predictions for the target."""

import logging
import shutil
from collections.abc import Collection
from contextlib import nullcontext
from pathlib import Path

import torch

from pcam import ranks
from pcam.costs import cost_of
from pcam.data.batches import RoundData
from pcam.errors import UserError
from pcam.methods import find_method
from pcam.methods.base import Method
from pcam.model import Classifier, load
from pcam.steps.adapt import Adapted, Recipe, StartingPoint, adapt
from pcam.steps.warm_start import take_over
from pcam.training.job import Training
from pcam.training.settings import TrainingSettings
from pcam.training.trainer import Trainer

from ..store import layout
from ..store.explanations import write_explanations
from ..store.features import FirstLabels, Pairs
from ..store.inputs import read_backbone, reference_settings
from ..store.method_code import read_method_plan
from ..store.params import lookup
from ..store.plans import MethodPlan, PairingPlan, digest_of_given
from ..store.pseudo_labels import read_course, read_labelling, write_labels
from ..store.runs import RUN_FILE, Costs, Curves, Predictions, Times
from ..store.stage import Stage
from ..store.task_features import read_task
from ..store.teachers import teachers_libraries
from .parts.processes import process_group, runtime_of
from .parts.resumable import Resumable

late_imports = teachers_libraries

log = logging.getLogger(__name__)


def run(stage: Stage, source: str, target: str, method: str, seed: int) -> None:
    this, plan = layout.Run(source, target, method, seed), read_method_plan(stage, method)
    runtime = runtime_of(stage, needs_gpu=method != layout.BASELINE)
    resumable = Resumable(stage, [this], this.title, **this._asdict())

    def train(training: Training) -> Trainer:
        _start_from(stage, training.model, this, plan, training.task.table.given_hashes)
        return resumable(training)

    with process_group(runtime) if plan.training else nullcontext(), resumable:
        given = PairingPlan.read(stage.input(this.pairs) / PairingPlan.FILE)
        if given.inputs != digest_of_given(stage, this, given):
            raise UserError("The pseudo-labels have changed since `pair` ran. Run `dvc repro`.")
        task, start = read_task(stage, this, given), _starting_point(stage, this)
        labelling = read_labelling(*this.pseudo_label_files(bool(given.teachers))[:2])
        adapted = adapt(_recipe(plan, this), task, labelling, start, seed, runtime, train)
        explanations = adapted.explain() if adapted.explain else None
        if ranks.rank() == 0:
            _write(this, adapted, resumable)
            if explanations:
                write_explanations(this.record, explanations)


def _recipe(plan: MethodPlan, run: layout.Run) -> Recipe:
    if plan.training is None:
        return Recipe(plan.base, find_method(plan.base))
    kind, training = find_method(plan.base), TrainingSettings.model_validate(plan.training)
    assert issubclass(kind, Method)
    settings = kind.Settings.model_validate(plan.settings).for_task(run.source, run.target)
    return Recipe(plan.base, kind, settings, training, plan.resolution)


def _starting_point(stage: Stage, run: layout.Run) -> StartingPoint:
    own, first_round = stage.input(layout.own_backbone(run.method)), RoundData()
    if (pairs := Pairs(run.pairs)).file.exists():
        both = torch.stack(
            [torch.from_numpy(each[pairs.kept]) for each in (pairs.source, pairs.target)], 1
        )
        first_round = RoundData(both, torch.from_numpy(FirstLabels(run.pairs).label))
    return StartingPoint(
        load(stage.input(layout.source_model(run.source, run.seed))),
        read_backbone(stage),
        read_backbone(stage, own) if (own / layout.BACKBONE_CARD).exists() else None,
        reference_settings(stage),
        first_round,
        read_course(run.labels),
    )


def _start_from(
    stage: Stage, model: Classifier, run: layout.Run, plan: MethodPlan, given: Collection[str]
) -> None:
    """The plan names the folder, since params.yaml may have been edited since it was made."""
    own = run.model.parts
    if earlier := next((p for p in map(Path, plan.starts) if p.parts[-len(own) :] == own), None):
        obstacle = take_over(model, load(stage.input(earlier)), given)
    elif start_from := lookup(stage.params, "start_from"):
        earlier, obstacle = Path(start_from, run.model), "is not there"
    else:
        return
    if obstacle:
        log.warning("%s %s, so training does not start from it.", earlier, obstacle)


def _write(run: layout.Run, adapted: Adapted, resumable: Resumable) -> None:
    (model, target, reference, _, in_crops), trainer = adapted, resumable.trainer
    concluded, rounds = model.conclude(target), trainer.round_labels if trainer else []
    unknown = concluded.probabilities[:, -1]
    Predictions.write(
        run.record,
        probabilities=concluded.logits[:, : len(model.classes)].softmax(dim=1),
        unknown=unknown if model.card.unknown else torch.full_like(unknown, torch.nan),
        features=target.features,
        reference=reference,
        box=target.boxes,
        round_labels=torch.stack(rounds or [target.logits.argmax(dim=1)], dim=1),
    )
    if in_crops:
        write_labels(run.record / layout.LABELS, in_crops)
    if run.method == layout.BASELINE:
        for name in (RUN_FILE, Curves.FILE):
            shutil.copyfile(layout.source_model(run.source, run.seed) / name, run.record / name)
    else:
        if trainer:
            times = Times(training_seconds=trainer.seconds, test_seconds=trainer.test_seconds)
            times.write(Times.file(run))
        else:
            resumable.stamp(model)
        resumable.write_record(run.record, model)
    model.save(run.model)
    megabytes = (run.model / layout.MODEL_WEIGHTS).stat().st_size / 1e6
    Costs(cost=cost_of(model.cpu(), megabytes)).write(Costs.file(run))
