"""The training that the `adapt` stage does for every method but the baseline."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from pcam import ranks
from pcam.data.batches import Curriculum
from pcam.evaluation.label_free import Candidate
from pcam.formats import read_json
from pcam.methods import find_method
from pcam.methods.base import Method, Outlook
from pcam.model import Classifier, ModelCard, load
from pcam.training.settings import TrainingSettings
from pcam.training.trainer import Trainer
from pcam.vit.architecture import freeze

from .common import layout
from .common.stage import Stage, digest
from .common.tables import read_table, write_table
from .computing.inputs import fresh_vit, pretrained_vit, read_task
from .computing.reference import ReferenceWithinBoxes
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
        features = layout.features(run.source, run.target, run.seed)
        judge = read_judge(features)
        task = replace(task, pretrained=pretrained_vit(stage, len(source_model.classes)))
        assert task.target is not None
        unchanged = torch.from_numpy(judge.baseline.reference)
        given = replace(_first_pairs(stage.input(run.pairs)), pretrained_features=unchanged)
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
        reference = ReferenceWithinBoxes(task, loader, judge.baseline.reference)

        def candidate(outlook: Outlook) -> Candidate:
            return Candidate(outlook.logits.argmax(dim=1).numpy(), reference(outlook.boxes))

        with training_hooks(stage, [run], record, lambda o: judge.score(candidate(o))) as hooks:
            trainer = Trainer(method, task, training, loader, run.seed, hooks)
            trainer.run(given, torch.from_numpy(judge.baseline.labels), title=run.title)
            outlook = trainer.outlook
            assert outlook is not None
            predictions = {
                "probabilities": outlook.probabilities,
                "features": outlook.features,
                "reference": reference(outlook.boxes),
                "box": outlook.boxes,
            }
            if ranks.rank() == 0:
                Classifier(method, card).save(run.model)
                write_record(run.record, record, trainer)
                write_table(run.record / "predictions.parquet", predictions)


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
