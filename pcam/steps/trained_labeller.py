"""A labeller that learns the domain: the whole backbone, trained on strong views."""

import torch
from torch import Tensor

from pcam import ranks
from pcam.data.batches import Batches, RoundData, Task, sample
from pcam.data.image_table import ImageTable
from pcam.data.loading import Loader
from pcam.devices import autocast, fastest_precision
from pcam.encoders.backbone import Backbone, resized
from pcam.hashing import digest
from pcam.labelling.pseudo_labels import Labelling, PseudoLabels
from pcam.labelling.weighing import agreement
from pcam.methods.parts.self_taught import SelfTaught
from pcam.model import Classifier, ModelCard
from pcam.networks.layers import freeze
from pcam.runtime import RuntimeSettings
from pcam.steps.course import LabellerSettings
from pcam.steps.safe_changes import unsafe_changes, with_typical_moves, without
from pcam.training.job import Train, Training, provenance
from pcam.training.settings import TrainingSettings

_VIEWS_COMPARED, _AT_A_TIME = 512, 32


def train_labeller(
    table: ImageTable,
    backbone: Backbone,
    settings: LabellerSettings,
    seed: int,
    runtime: RuntimeSettings,
    train: Train,
) -> Labelling:
    """It hears nothing of the teachers, whose mistakes it would learn."""
    tried = with_typical_moves(settings.augmentation)
    safe = without(unsafe_changes(tried, table, backbone, runtime), settings)
    torch.manual_seed(seed)
    size = backbone.size_at(settings.resolution)
    network = resized(backbone.new_network(len(table.classes)), size)
    freeze(network, settings.frozen_blocks)
    method = SelfTaught(network)
    data = {"source": digest(table.labelled.hashes), "target": digest(table.target.hashes)}
    card = ModelCard(
        method="labeller",
        settings={},
        architecture=backbone.card.architecture.model_copy(update={"image_size": size}),
        classes=table.classes,
        preprocessing=backbone.card.preprocessing.model_copy(update={"size": size}),
        provenance=provenance(seed, {"labeller": settings.model_dump(mode="json")}, data),
    )
    found = train(Training(Classifier(method, card), Task(table), safe, seed, runtime)).inference
    assert found is not None
    labels = PseudoLabels.of_one_model(found.probabilities)
    loader = runtime.training_loader(card.preprocessing)
    steadiness = _steadiness(method, table, labels.labels, safe, seed, loader)
    weights = {name: each.cpu() for name, each in network.state_dict().items()}
    return Labelling(labels, weights, ranks.from_first(steadiness))


@torch.no_grad()
def _steadiness(
    method: SelfTaught,
    table: ImageTable,
    labels: Tensor,
    settings: TrainingSettings,
    seed: int,
    loader: Loader,
) -> float:
    """How well its answers on strong views that it has not seen agree with those on plain ones."""
    drawn = RoundData(pseudo_labels=labels, target_rows=sample(table.trained_on, _VIEWS_COMPARED))
    size = loader.preprocessing.size
    batches = Batches(Task(table), drawn, _AT_A_TIME, size, settings.augmentation, seed + 1)
    plain, strong = [], []
    for batch in loader.load(batches, range(_VIEWS_COMPARED // _AT_A_TIME)):
        assert batch.target is not None and batch.pseudo_labels is not None
        plain.append(batch.pseudo_labels)
        with autocast(loader.device, fastest_precision(loader.device, method.vit.num_features)):
            strong.append(method.infer(batch.target).logits.argmax(dim=1))
    return agreement(torch.cat(plain).cpu(), torch.cat(strong).cpu())
