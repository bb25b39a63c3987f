"""Trains the source model, once for all its targets."""

import torch

from pcam import ranks
from pcam.methods.base import MethodSettings
from pcam.methods.source_only import SourceOnly
from pcam.model import Classifier, ModelCard
from pcam.settings import parse
from pcam.training.trainer import Trainer
from pcam.vit.architecture import freeze

from ..common import layout
from ..common.stage import Stage, digest
from ..computing.inputs import describe_backbone, fresh_vit, read_task
from ..computing.runtime import process_group, runtime_of
from ..computing.source_model import PretrainSettings
from ..computing.training import provenance, training_hooks, write_record


def run(stage: Stage, source: str, seed: int) -> None:
    runtime = runtime_of(stage)
    with process_group(runtime):
        settings = parse(PretrainSettings, stage.param("pretrain"), "pretrain")
        classes, task = read_task(stage, source)
        backbone = describe_backbone(stage)
        torch.manual_seed(seed)
        vit = fresh_vit(stage, len(classes))
        freeze(vit, settings.frozen_blocks)
        vit.set_grad_checkpointing(runtime.gradient_checkpointing)
        method = SourceOnly(vit, MethodSettings(label_smoothing=settings.label_smoothing))
        record = {
            "fingerprint": stage.fingerprint(source, seed),
            "parameters": {
                "backbone": backbone["name"],
                "preprocessing": backbone["preprocessing"],
                "pretrain": settings.model_dump(mode="json"),
            },
            "data": {"source": digest(task.source.hashes)},
        }
        card = ModelCard(
            method=layout.BASELINE,
            settings=method.settings.model_dump(mode="json"),
            architecture=backbone["architecture"],
            classes=classes,
            preprocessing=backbone["preprocessing"],
            provenance=provenance({"source": source, "seed": seed, **record}),
        )
        targets = [each["target"] for each in stage.params["tasks"] if each["source"] == source]
        runs = [layout.Run(source, target, layout.BASELINE, seed) for target in targets]
        with training_hooks(stage, runs, record) as hooks:
            trainer = Trainer(
                method, task, settings, runtime.loader(card.preprocessing), seed, hooks
            )
            trainer.run(title=f"pretraining on {source}")
            if ranks.rank() == 0:
                Classifier(method, card).save(layout.source_model(source, seed))
                write_record(layout.source_model(source, seed), record, trainer)
