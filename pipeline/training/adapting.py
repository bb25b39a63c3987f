"""The work of the `adapt` stage, for every method but the baseline."""

from pathlib import Path

import torch

from pcam import ranks
from pcam.data.batches import RoundData
from pcam.methods import find_method
from pcam.methods.base import Method
from pcam.model import load
from pcam.recipe.adapted_model import Groundwork, Recipe, method_training
from pcam.recipe.explaining import explain
from pcam.training.settings import TrainingSettings

from ..store import layout
from ..store.explanations import write_explanations
from ..store.judging import read_judge
from ..store.pairs import PAIRING_FILE, PairingRecord, Pairs, PseudoLabels
from ..store.plans import MethodPlan
from ..store.runs import Predictions
from ..store.stage import Stage
from .inputs import read_backbone, read_task, reference_settings
from .processes import process_group, runtime_of
from .resumable import trained, write_record
from .teaching import read_teaching


def adapt(stage: Stage, run: layout.Run, plan: MethodPlan) -> None:
    runtime = runtime_of(stage)
    with process_group(runtime):
        task = read_task(stage, run.source, run.target)
        training = method_training(_recipe(plan), task, _groundwork(stage, run), run.seed, runtime)
        with trained(stage, training, [run], run.title, **run._asdict()) as trainer:
            inference, reference = trainer.inference, training.task.reference
            assert inference and reference and trainer.round_data
            within_boxes = reference(inference.boxes)
            loader = runtime.loader(training.model.card.preprocessing)
            explanations = explain(trainer.method, task, trainer.round_data, loader)
            if ranks.rank() == 0:
                training.model.save(run.model)
                write_record(run.record, training, trainer)
                Predictions.write(
                    run.record,
                    probabilities=inference.probabilities,
                    unknown=[float("nan")] * len(inference.features),
                    features=inference.features,
                    reference=within_boxes,
                    box=inference.boxes,
                    round_labels=torch.stack(trainer.round_labels, dim=1),
                )
                write_explanations(run.record, explanations)


def _recipe(plan: MethodPlan) -> Recipe:
    kind, training = find_method(plan.base), TrainingSettings.model_validate(plan.training)
    assert issubclass(kind, Method)
    settings = kind.Settings.model_validate(plan.settings)
    return Recipe(plan.base, kind, settings, training, plan.resolution)


def _groundwork(stage: Stage, run: layout.Run) -> Groundwork:
    own = stage.input(layout.own_backbone(run.method))
    teachers = PairingRecord.read(stage.input(run.pairs) / PAIRING_FILE).teachers
    return Groundwork(
        load(layout.source_model(run.source, run.seed)),
        read_backbone(stage),
        read_backbone(stage, own) if (own / layout.BACKBONE_CARD).exists() else None,
        read_judge(layout.features(run.source, run.target, run.seed)),
        reference_settings(stage),
        _first_round(run.pairs),
        read_teaching(stage, run, teachers) if teachers else None,
    )


def _first_round(folder: Path) -> RoundData:
    pairs = Pairs(folder)
    if not pairs.file.exists():
        return RoundData()
    both = torch.stack([torch.from_numpy(pairs.source), torch.from_numpy(pairs.target)], dim=1)
    labels = torch.from_numpy(PseudoLabels(folder).label)
    return RoundData(both[torch.from_numpy(pairs.kept)], labels)
