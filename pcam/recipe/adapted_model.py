"""An adapted model: one method's training, from the source model or from a backbone."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from timm.models.vision_transformer import VisionTransformer

from pcam.data.batches import RoundData, Task
from pcam.evaluation.estimate import Beliefs
from pcam.evaluation.label_free import Candidate, Judge
from pcam.hashing import digest
from pcam.methods import NAMES, outside_address
from pcam.methods.base import Inference, Method, MethodSettings
from pcam.model import OWN_INFERENCE, Classifier, ModelCard
from pcam.recipe.backbones import PreparedBackbone, resized
from pcam.recipe.finishing import finish
from pcam.recipe.safe_changes import UNSAFE_CHANGES, unsafe_changes, without
from pcam.recipe.training import Training, provenance
from pcam.reference import ReferenceFeatures, ReferenceSettings
from pcam.runtime import RuntimeSettings
from pcam.teachers.teaching import Teaching
from pcam.training.settings import TrainingSettings
from pcam.training.trainer import Trainer
from pcam.vit.architecture import freeze


@dataclass(frozen=True)
class Recipe:
    """A method with all its settings."""

    base: str
    """The name that `find_method` takes."""
    kind: type[Method]
    settings: MethodSettings
    training: TrainingSettings
    resolution: float = 1.0


class Groundwork(NamedTuple):
    """What the steps before adaptation have made."""

    source_model: Classifier
    """Adaptation may take over its ViT."""
    backbone: PreparedBackbone
    own_backbone: PreparedBackbone | None
    judge: Judge
    reference: ReferenceSettings
    first_round: RoundData
    teaching: Teaching | None = None


def method_training(
    recipe: Recipe, task: Task, groundwork: Groundwork, seed: int, runtime: RuntimeSettings
) -> Training:
    assert task.target is not None
    backbone, judge = groundwork.own_backbone or groundwork.backbone, groundwork.judge
    source = groundwork.source_model.card
    unsafe = unsafe_changes(recipe.training.augmentation, task, source.classes, backbone, runtime)
    torch.manual_seed(seed)
    method = recipe.kind(_starting_vit(recipe, groundwork.source_model, backbone), recipe.settings)
    size = method.vit.patch_embed.img_size[0]
    card = _card(recipe, source, backbone, size, task, seed)
    card.provenance[UNSAFE_CHANGES] = unsafe
    if groundwork.teaching:
        card.provenance["parameters"]["teachers"] = groundwork.teaching.provenance
    pretrained = None if groundwork.own_backbone else backbone.untrained(size)
    whole = torch.from_numpy(judge.baseline.reference)
    loader = runtime.loader(card.preprocessing)
    reference = ReferenceFeatures(
        task.target,
        loader,
        pretrained,
        groundwork.reference,
        whole,
        source.provenance[UNSAFE_CHANGES],
    )

    def score(inference: Inference) -> float:
        labels = inference.logits.argmax(dim=1).numpy()
        return judge.score(Candidate(labels, reference(inference.boxes).numpy()))

    return Training(
        Classifier(method, card),
        replace(task, pretrained=pretrained, reference=reference, teacher=groundwork.teaching),
        without(unsafe, recipe.training),
        seed,
        runtime,
        groundwork.first_round,
        torch.from_numpy(judge.baseline.labels),
        score,
    )


def finish_training(
    training: Training, trainer: Trainer, teaching: Teaching | None
) -> Beliefs | None:
    """Returns the teachers' beliefs, within the boxes that the model trained on."""
    last, model = trainer.round_data, training.model
    assert last and trainer.inference
    beliefs = teaching.beliefs(last.source_boxes, last.target_boxes) if teaching else None
    loader = training.runtime.loader(model.card.preprocessing)
    finish(model, training.task, trainer.inference, beliefs, loader)
    return beliefs


def _starting_vit(
    recipe: Recipe, source_model: Classifier, backbone: PreparedBackbone
) -> VisionTransformer:
    if recipe.settings.start == "source":
        assert isinstance(source_model.method, Method)
        vit = source_model.method.vit.cpu().requires_grad_(True)
    else:
        vit = backbone.new_vit(len(source_model.classes))
    if recipe.resolution != 1:
        patches = max(2, round(recipe.resolution * vit.patch_embed.grid_size[0]))
        vit = resized(vit, patches * vit.patch_embed.patch_size[0])
    freeze(vit, recipe.training.frozen_blocks)
    return vit


def _card(
    recipe: Recipe, source: ModelCard, backbone: PreparedBackbone, size: int, task: Task, seed: int
) -> ModelCard:
    assert task.target is not None
    settings = recipe.settings.model_dump(mode="json")
    parameters = source.provenance["parameters"] | {
        "base": recipe.base,
        "settings": settings,
        "training": recipe.training.model_dump(mode="json"),
        "resolution": recipe.resolution,
        "backbone": backbone.card.name,
        "preprocessing": backbone.card.preprocessing.model_dump(mode="json"),
    }
    data = source.provenance["data"] | {"target": digest(task.target.hashes)}
    origin = provenance(seed, parameters, data)
    origin["starting_weights"] = backbone.card.starting_weights
    if recipe.base not in NAMES and not recipe.kind.predicts_as_plain_vit():
        origin[OWN_INFERENCE] = True
    return ModelCard(
        method=outside_address(recipe.base) or recipe.base,
        settings=settings,
        architecture=backbone.card.architecture.model_copy(update={"image_size": size}),
        classes=source.classes,
        preprocessing=backbone.card.preprocessing.model_copy(update={"size": size}),
        provenance=origin,
    )
