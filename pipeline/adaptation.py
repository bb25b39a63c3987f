"""The training that the `adapt` stage does for every method but the baseline."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pcam import ranks
from pcam.data.batches import Curriculum, Task, sample
from pcam.data.loading import Loader
from pcam.data.views import Preprocessing
from pcam.evaluation.label_free import Candidate
from pcam.formats import read_json
from pcam.methods import find_method
from pcam.methods.base import Method, Outlook
from pcam.model import Classifier, ModelCard, load
from pcam.reference import Reference
from pcam.training.settings import TrainingSettings
from pcam.training.trainer import Trainer
from pcam.vit.architecture import Architecture, freeze

from .common import layout
from .common.insight import write_insight
from .common.stage import Stage, digest
from .common.tables import read_table, write_table
from .computing.inputs import (
    describe_backbone,
    fresh_vit,
    pretrained_vit,
    read_task,
    reference_settings,
    resized,
)
from .computing.runtime import process_group, runtime_of
from .computing.training import provenance, training_hooks, write_record
from .judging import read_judge

_IMAGES_EXPLAINED = 6
_SOURCE_SAMPLE = 160
_PAIRS_SHOWN = 4


def adapt(stage: Stage, run: layout.Run, plan: Mapping[str, Any]) -> None:
    runtime, training = runtime_of(stage), TrainingSettings(**plan["training"])
    with process_group(runtime):
        source_model = load(layout.source_model(run.source, run.seed))
        own = stage.input(layout.own_backbone(run.method))
        has_own = (own / "backbone.json").exists()
        backbone = describe_backbone(stage, own if has_own else layout.BACKBONE)
        method = _create(stage, run, plan, source_model, own if has_own else layout.BACKBONE)
        method.vit.set_grad_checkpointing(runtime.gradient_checkpointing)
        method.flex_attention = runtime.flex_attention
        size = method.vit.patch_embed.img_size[0]
        architecture = Architecture(**backbone["architecture"] | {"image_size": size})
        loader = runtime.loader(Preprocessing(**backbone["preprocessing"] | {"size": size}))
        judge = read_judge(layout.features(run.source, run.target, run.seed))
        _, task = read_task(stage, run.source, run.target)
        assert task.target is not None
        pretrained = None if has_own else pretrained_vit(stage, size)
        whole = torch.from_numpy(judge.baseline.reference)
        reference = Reference(task.target, loader, pretrained, reference_settings(stage), whole)
        given = _first_pairs(stage.input(run.pairs))
        before = read_json(layout.source_model(run.source, run.seed) / "run.json")
        recipe = {key: plan[key] for key in ("base", "settings", "training", "resolution")}
        recipe |= {"backbone": backbone["name"], "preprocessing": backbone["preprocessing"]}
        record = {
            "fingerprint": stage.fingerprint(run),
            "parameters": before["parameters"] | recipe,
            "data": before["data"] | {"target": digest(task.target.hashes)},
        }
        card = ModelCard(
            method=plan["base"],
            settings=plan["settings"],
            architecture=architecture,
            classes=source_model.classes,
            preprocessing=loader.preprocessing,
            provenance=provenance(run._asdict() | record),
        )
        task = replace(task, pretrained=pretrained, reference=reference)

        def score(outlook: Outlook) -> float:
            labels = outlook.logits.argmax(dim=1).numpy()
            return judge.score(Candidate(labels, reference(outlook.boxes).numpy()))

        with training_hooks(stage, [run], record, score) as hooks:
            trainer = Trainer(method, task, training, loader, run.seed, hooks)
            trainer.run(given, torch.from_numpy(judge.baseline.labels), title=run.title)
            outlook = trainer.outlook
            assert outlook is not None
            predictions = {
                "probabilities": outlook.probabilities,
                "features": outlook.features,
                "reference": reference(outlook.boxes),
                "box": outlook.boxes,
                "round_labels": torch.stack(trainer.round_labels, dim=1),
            }
            insight = _insight(trainer, task, loader)
            if ranks.rank() == 0:
                Classifier(method, card).save(run.model)
                write_record(run.record, record, trainer)
                write_table(run.record / "predictions.parquet", predictions)
                write_insight(run.record, {name: each.numpy() for name, each in insight.items()})


def _create(
    stage: Stage, run: layout.Run, plan: Mapping[str, Any], source_model: Classifier, backbone: Path
) -> Method:
    kind = find_method(plan["base"])
    settings = kind.Settings(**plan["settings"])
    torch.manual_seed(run.seed)
    from_source = settings.start == "source"
    vit = (
        source_model.method.vit
        if from_source
        else fresh_vit(stage, len(source_model.classes), backbone)
    )
    patches = max(2, round(plan["resolution"] * vit.patch_embed.grid_size[0]))
    if plan["resolution"] != 1:
        vit = resized(vit, patches * vit.patch_embed.patch_size[0])
    freeze(vit, plan["training"]["frozen_blocks"])
    return kind(vit, settings)


def _insight(trainer: Trainer, task: Task, loader: Loader) -> dict[str, Tensor]:
    method, curriculum = trainer.method, trainer.curriculum
    assert task.target is not None and curriculum is not None
    explained = sample(torch.arange(len(task.target)), _IMAGES_EXPLAINED)
    sampled = sample(torch.arange(len(task.source)), _SOURCE_SAMPLE)
    views = loader.views(task.source, scale=method.input_scale, rows=sampled)
    arrays = {
        "explained_rows": explained,
        "source_rows": sampled,
        "source_features": loader.scan(method.infer, views)[0],
        "source_boxes": curriculum.source_boxes,
        "target_boxes": curriculum.target_boxes,
    } | method.explain(task.target, explained, loader)
    if curriculum.target_boxes is not None and curriculum.pairs is not None:
        arrays["cropped_pairs"] = sample(curriculum.pairs, _PAIRS_SHOWN)
    return {name: array for name, array in arrays.items() if array is not None}


def _first_pairs(folder: Path) -> Curriculum:
    if not (folder / "pairs.parquet").exists():
        return Curriculum()
    table = {k: torch.from_numpy(v) for k, v in read_table(folder / "pairs.parquet").items()}
    pairs = torch.stack([table["source"], table["target"]], dim=1)[table["kept"]]
    labels = read_table(folder / "pseudo_labels.parquet")["label"]
    return Curriculum(pairs, torch.from_numpy(labels))
