"""The training that the `adapt` stage does for every method but the baseline."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from pcam import ranks
from pcam.data.batches import Curriculum
from pcam.formats import read_json
from pcam.methods import find_method
from pcam.methods.base import Method
from pcam.model import Classifier, ModelCard, load
from pcam.training.settings import TrainingSettings
from pcam.training.trainer import Trainer
from pcam.vit.architecture import freeze

from .common import layout
from .common.stage import Stage, digest
from .common.tables import read_table, write_table
from .computing.inputs import fresh_vit, read_task
from .computing.runtime import process_group, runtime_of
from .computing.training import provenance, training_hooks, write_record
from .judging import read_judge


def adapt(stage: Stage, run: layout.Run, plan: Mapping[str, Any]) -> None:
    runtime, training = runtime_of(stage), TrainingSettings(**plan["training"])
    with process_group(runtime):
        source_model = load(layout.source_model(run.source, run.seed))
        method = _create(stage, run, plan, source_model)
        method.vit.set_grad_checkpointing(runtime.gradient_checkpointing)
        _, task = read_task(stage, run.source, run.target)
        assert task.target is not None
        given = _first_pairs(stage.input(run.pairs))
        features = layout.features(run.source, run.target, run.seed)
        judge = read_judge(features)
        before = read_json(layout.source_model(run.source, run.seed) / "run.json")
        record = {
            "fingerprint": stage.fingerprint(run),
            "parameters": before["parameters"]
            | {key: plan[key] for key in ("settings", "training")},
            "data": before["data"] | {"target": digest(task.target.hashes)},
        }
        card = ModelCard(
            **source_model.card.model_dump(include={"architecture", "classes", "preprocessing"}),
            method=run.method,
            settings=plan["settings"],
            provenance=provenance(run._asdict() | record),
        )
        loader = runtime.loader(card.preprocessing)
        with training_hooks(
            stage, [run], record, lambda outlook: judge.score(outlook.probabilities.numpy())
        ) as hooks:
            trainer = Trainer(method, task, training, loader, run.seed, hooks)
            start = torch.from_numpy(judge.baseline.argmax(axis=1))
            trainer.run(given, start, title=run.title)
            if ranks.rank() == 0:
                Classifier(method, card).save(run.model)
                write_record(run.record, record, trainer)
                _write_predictions(run.record, trainer)


def _create(
    stage: Stage, run: layout.Run, plan: Mapping[str, Any], source_model: Classifier
) -> Method:
    kind = find_method(run.method)
    settings = kind.Settings(**plan["settings"])
    torch.manual_seed(run.seed)
    from_source = settings.start == "source"
    vit = source_model.method.vit if from_source else fresh_vit(stage, len(source_model.classes))
    freeze(vit, plan["training"]["frozen_blocks"])
    return kind(vit, settings)


def _first_pairs(folder: Path) -> Curriculum:
    if not (folder / "pairs.parquet").exists():
        return Curriculum()
    table = {k: torch.from_numpy(v) for k, v in read_table(folder / "pairs.parquet").items()}
    pairs = torch.stack([table["source"], table["target"]], dim=1)[table["kept"]]
    labels = read_table(folder / "pseudo_labels.parquet")["label"]
    return Curriculum(pairs, torch.from_numpy(labels))


def _write_predictions(folder: Path, trainer: Trainer) -> None:
    outlook = trainer.outlook
    assert outlook is not None
    columns = {
        "probabilities": outlook.probabilities,
        "features": outlook.features,
        "box": outlook.boxes,
    }
    write_table(folder / "predictions.parquet", columns)
