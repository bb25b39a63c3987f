"""The source model: trained on the source alone, as the baseline and as the others' start."""

import torch
from pydantic import Field

from pcam.data.batches import Task
from pcam.data.image_table import ImageTable
from pcam.encoders.backbone import Backbone
from pcam.hashing import digest
from pcam.methods import BASELINE
from pcam.methods.base import MethodSettings
from pcam.methods.source_only import SourceOnly
from pcam.model import Classifier, ModelCard
from pcam.networks.layers import freeze
from pcam.runtime import RuntimeSettings
from pcam.steps.safe_changes import UNSAFE_CHANGES, unsafe_changes, with_reference_views, without
from pcam.training.job import Train, Training, provenance
from pcam.training.settings import TrainingSettings


class PretrainSettings(TrainingSettings):
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)


def pretrain(
    table: ImageTable,
    backbone: Backbone,
    settings: PretrainSettings,
    seed: int,
    runtime: RuntimeSettings,
    train: Train,
) -> Classifier:
    task = Task(table.without_target())
    unsafe = unsafe_changes(with_reference_views(settings.augmentation), table, backbone, runtime)
    torch.manual_seed(seed)
    network = backbone.new_network(len(table.classes))
    freeze(network, settings.frozen_blocks)
    method = SourceOnly(network, MethodSettings(label_smoothing=settings.label_smoothing))
    parameters = {
        "backbone": backbone.card.name,
        "preprocessing": backbone.card.preprocessing.model_dump(mode="json"),
        "pretrain": settings.model_dump(mode="json"),
    }
    card = ModelCard(
        method=BASELINE,
        settings=method.settings.model_dump(mode="json"),
        architecture=backbone.card.architecture,
        classes=table.classes,
        decoding=task.source.decoding,
        preprocessing=backbone.card.preprocessing,
        provenance=provenance(seed, parameters, {"source": digest(task.source.hashes)}),
    )
    card.provenance["starting_weights"] = backbone.card.starting_weights
    card.provenance[UNSAFE_CHANGES] = unsafe
    model = Classifier(method, card)
    train(Training(model, task, without(unsafe, settings), seed, runtime))
    return model
