"""The source model: trained on the source alone, as the baseline and as the others' start."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import torch
from pydantic import Field

from pcam.catalog.domain import SourceLabels
from pcam.data.batches import Task
from pcam.data.hints import NO_LABEL, Hints
from pcam.data.image_set import ImageSet
from pcam.hashing import digest
from pcam.methods import BASELINE
from pcam.methods.base import MethodSettings
from pcam.methods.source_only import SourceOnly
from pcam.model import Classifier, ModelCard
from pcam.recipe.backbones import PreparedBackbone
from pcam.recipe.safe_changes import UNSAFE_CHANGES, unsafe_changes, with_reference_views, without
from pcam.recipe.training import Training, provenance
from pcam.runtime import RuntimeSettings
from pcam.training.settings import TrainingSettings
from pcam.vit.architecture import freeze


class PretrainSettings(TrainingSettings):
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)


def make_task(source: ImageSet, labels: SourceLabels, target: ImageSet | None = None) -> Task:
    """Source images without a label are left out."""
    return Task(source.select(labels.rows), torch.tensor(labels.numbers), target)


def with_hints(task: Task, given: Collection[str], unknown: bool) -> Task:
    """`given` are the hashes of the target images that joined the source. Those that are not in
    the task had no label there, as they were marked unknown."""
    assert task.target and task.target.hashes and task.source.hashes
    classes = dict(zip(task.source.hashes, task.source_labels.tolist(), strict=True))
    labels = {each: classes.get(each, NO_LABEL) for each in given}
    return replace(task, hints=Hints.of(labels, task.source.hashes, task.target.hashes, unknown))


def source_training(
    task: Task,
    classes: Sequence[str],
    backbone: PreparedBackbone,
    settings: PretrainSettings,
    seed: int,
    runtime: RuntimeSettings,
) -> Training:
    tried = with_reference_views(settings.augmentation)
    unsafe = unsafe_changes(tried, task, list(classes), backbone, runtime)
    torch.manual_seed(seed)
    vit = backbone.new_vit(len(classes))
    freeze(vit, settings.frozen_blocks)
    method = SourceOnly(vit, MethodSettings(label_smoothing=settings.label_smoothing))
    parameters = {
        "backbone": backbone.card.name,
        "preprocessing": backbone.card.preprocessing.model_dump(mode="json"),
        "pretrain": settings.model_dump(mode="json"),
    }
    card = ModelCard(
        method=BASELINE,
        settings=method.settings.model_dump(mode="json"),
        architecture=backbone.card.architecture,
        classes=list(classes),
        decoding=task.source.decoding,
        preprocessing=backbone.card.preprocessing,
        provenance=provenance(seed, parameters, {"source": digest(task.source.hashes)}),
    )
    card.provenance["starting_weights"] = backbone.card.starting_weights
    card.provenance[UNSAFE_CHANGES] = unsafe
    without_target = Task(task.source, task.source_labels)
    return Training(
        Classifier(method, card), without_target, without(unsafe, settings), seed, runtime
    )
