"""The work of the `adapt` stage, for every method but the baseline."""

import logging
from pathlib import Path

import torch

from pcam import ranks
from pcam.data.batches import RoundData
from pcam.methods import find_method
from pcam.methods.base import Method
from pcam.model import Classifier, load
from pcam.recipe.adapted_model import Groundwork, Recipe, finish_training, method_training
from pcam.recipe.explaining import explain
from pcam.recipe.warm_start import take_over
from pcam.teachers.teaching import Teaching
from pcam.training.settings import TrainingSettings

from ..store import layout
from ..store.domains import given_images
from ..store.explanations import write_explanations
from ..store.judging import read_judge
from ..store.pairs import Pairs, PseudoLabels
from ..store.params import lookup
from ..store.plans import MethodPlan
from ..store.stage import Stage
from ..store.times import Times
from .inputs import read_backbone, reference_settings
from .predictions import write_predictions
from .processes import process_group, runtime_of
from .resumable import trained, write_record
from .teaching import read_teaching, write_beliefs

log = logging.getLogger(__name__)


def adapt(stage: Stage, run: layout.Run, plan: MethodPlan) -> None:
    runtime = runtime_of(stage)
    with process_group(runtime):
        task, teaching = read_teaching(stage, run)
        groundwork = _groundwork(stage, run, teaching)
        training = method_training(_recipe(plan, run), task, groundwork, run.seed, runtime)
        _start_from(stage, training.model, run, plan)
        with trained(stage, training, [run], run.title, **run._asdict()) as trainer:
            inference, reference = trainer.inference, training.task.reference
            assert inference and reference and trainer.round_data
            beliefs = finish_training(training, trainer, teaching)
            within_boxes = reference(inference.boxes)
            loader = runtime.loader(training.model.card.preprocessing)
            explanations = explain(trainer.method, task, trainer.round_data, loader)
            if ranks.rank() == 0:
                training.model.save(run.model)
                write_record(run.record, training, trainer)
                times = Times(training_seconds=trainer.seconds, test_seconds=trainer.test_seconds)
                times.write(Times.file(run))
                write_predictions(
                    run, training.model, inference, within_boxes, trainer.round_labels
                )
                write_beliefs(run, teaching, beliefs)
                write_explanations(run.record, explanations)


def _start_from(stage: Stage, model: Classifier, run: layout.Run, plan: MethodPlan) -> None:
    """The plan names the folder, since params.yaml may have been edited since it was made."""
    own = run.model.parts
    if earlier := next((p for p in map(Path, plan.starts) if p.parts[-len(own) :] == own), None):
        obstacle = take_over(model, load(stage.input(earlier)), given_images(stage, run.source))
    elif start_from := lookup(stage.params, "start_from"):
        earlier, obstacle = Path(start_from, run.model), "is not there"
    else:
        return
    if obstacle:
        log.warning("%s %s, so training does not start from it.", earlier, obstacle)


def _recipe(plan: MethodPlan, run: layout.Run) -> Recipe:
    kind, training = find_method(plan.base), TrainingSettings.model_validate(plan.training)
    assert issubclass(kind, Method)
    settings = kind.Settings.model_validate(plan.settings).for_task(run.source, run.target)
    return Recipe(plan.base, kind, settings, training, plan.resolution)


def _groundwork(stage: Stage, run: layout.Run, teaching: Teaching | None) -> Groundwork:
    own = stage.input(layout.own_backbone(run.method))
    return Groundwork(
        load(layout.source_model(run.source, run.seed)),
        read_backbone(stage),
        read_backbone(stage, own) if (own / layout.BACKBONE_CARD).exists() else None,
        read_judge(layout.features(run.source, run.target, run.seed)),
        reference_settings(stage),
        _first_round(run.pairs),
        teaching,
    )


def _first_round(folder: Path) -> RoundData:
    pairs = Pairs(folder)
    if not pairs.file.exists():
        return RoundData()
    both = torch.stack([torch.from_numpy(pairs.source), torch.from_numpy(pairs.target)], dim=1)
    labels = torch.from_numpy(PseudoLabels(folder).label)
    return RoundData(both[torch.from_numpy(pairs.kept)], labels)
