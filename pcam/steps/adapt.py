"""One method's finished model: the source model itself, frozen teachers, or a trained student."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcam.data.batches import RoundData, Task, sample
from pcam.data.image_table import ImageTable
from pcam.data.loading import Loader
from pcam.encoders.backbone import Backbone, BackboneSettings, PreprocessingSettings, resized
from pcam.encoders.frozen import Encoder
from pcam.encoders.reference import ReferenceFeatures, ReferenceSettings
from pcam.encoders.settings import TeacherSettings
from pcam.encoders.teacher_features import canvas
from pcam.explanations import Explanations
from pcam.hashing import digest
from pcam.judging.label_free import Candidate
from pcam.judging.seen_images import SET_ASIDE
from pcam.labelling.pseudo_labels import Labelling, PseudoLabels
from pcam.labelling.teachers import LabelsInCrops
from pcam.methods import BASELINE, NAMES, outside_address
from pcam.methods.base import Inference, Method, MethodSettings, Predictor
from pcam.methods.parts.frozen import FrozenMethod
from pcam.methods.parts.paired import PairedSettings
from pcam.model import OWN_INFERENCE, Classifier, ModelCard
from pcam.networks.architecture import Network
from pcam.networks.layers import freeze
from pcam.pairing import PairingSettings
from pcam.runtime import RuntimeSettings
from pcam.steps.course import TRAINED, Course
from pcam.steps.extract import TaskFeatures
from pcam.steps.finishing import finish
from pcam.steps.safe_changes import UNSAFE_CHANGES, unsafe_changes, with_typical_moves, without
from pcam.training.job import Train, Training, provenance
from pcam.training.settings import TrainingSettings

_IMAGES_EXPLAINED, _SOURCE_IMAGES_SHOWN, _PAIRS_SHOWN = 6, 160, 4


@dataclass(frozen=True)
class Recipe:
    """A method with all its settings."""

    base: str
    """The name that `find_method` takes."""
    kind: type[Predictor]
    settings: MethodSettings = field(default_factory=MethodSettings)
    training: TrainingSettings | None = None
    resolution: float = 1.0
    backbone: BackboneSettings | None = None
    """Its own, with `preprocessing`."""
    preprocessing: PreprocessingSettings | None = None
    teachers: TeacherSettings | None = None
    """None unless the method learns from them."""

    @property
    def pairing(self) -> PairingSettings | None:
        return self.settings.pairing if isinstance(self.settings, PairedSettings) else None


class StartingPoint(NamedTuple):
    source_model: Classifier
    """A student may take over its network."""
    backbone: Backbone
    own_backbone: Backbone | None
    reference: ReferenceSettings
    first_round: RoundData
    course: Course = Course()
    """It counts for the students of the teachers."""


class Adapted(NamedTuple):
    model: Classifier
    target: Inference
    """The method's own, before the model's temperature."""
    reference: Tensor
    """The target's reference features, within the boxes that the model looked at."""
    explain: Callable[[], Explanations] | None = None
    in_crops: PseudoLabels | None = None
    """If the teachers labelled the crops that it trained on."""


def adapt(
    recipe: Recipe,
    task: TaskFeatures,
    labelling: Labelling,
    start: StartingPoint,
    seed: int,
    runtime: RuntimeSettings,
    train: Train,
) -> Adapted:
    task = task._replace(table=task.table.screened(labelling.labels.foreign))
    if recipe.base == BASELINE:
        return _source_model(task, labelling.labels, start.source_model, runtime)
    if issubclass(recipe.kind, FrozenMethod):
        return _frozen(recipe.base, recipe.kind, task, labelling, seed, runtime)
    return _student(recipe, task, labelling, start, seed, runtime, train)


def _source_model(
    task: TaskFeatures, labels: PseudoLabels, model: Classifier, runtime: RuntimeSettings
) -> Adapted:
    """It learns nothing from teachers, but they can say how sure it may be."""
    seen, loader = task.extracted.target, runtime.loader(model.card.preprocessing)
    boxes = torch.tensor(model.card.preprocessing.box).repeat(len(seen.features), 1)
    target = Inference(seen.features, seen.probabilities.clamp(min=1e-30).log(), boxes)
    taught, source = labels if task.teachers else None, task.extracted.source.features
    finish(model.to(loader.device), task.table, target, taught, loader, source)
    return Adapted(model, target, seen.reference)


def _frozen(
    base: str,
    kind: type[FrozenMethod],
    task: TaskFeatures,
    labelling: Labelling,
    seed: int,
    runtime: RuntimeSettings,
) -> Adapted:
    """Nothing here is left to chance, so `seed` is only recorded."""
    table, teachers = task.table, task.teachers
    assert teachers is not None
    cards = kind.choose(teachers.cards)
    method = kind([*map(Encoder.pretrained, cards)], *kind.head(teachers, labelling.weights))
    data = {"source": digest(table.labelled.hashes), "target": digest(table.target.hashes)}
    origin = provenance(seed, {"base": base, "teachers": teachers.provenance}, data)
    if any(card.library == "transformers" for card in cards):
        origin["versions"]["transformers"] = version("transformers")
    card = ModelCard(
        method=base,
        settings=method.settings.model_dump(mode="json"),
        architecture=None,
        classes=table.classes,
        preprocessing=canvas(teachers.cards),
        provenance=origin,
    )
    source, target = (
        method.infer_features([domain[teachers.cards.index(each)] for each in cards])
        for domain in (teachers.source, teachers.target)
    )
    model, loader = Classifier(method, card).eval(), runtime.loader(card.preprocessing)
    finish(model, table, target, labelling.labels, loader, source.features)
    rows = sample(torch.arange(len(table.labelled)), _SOURCE_IMAGES_SHOWN)
    explain = partial(Explanations, np.empty(0, int), rows.numpy(), source.features[rows].numpy())
    return Adapted(model, target, task.extracted.target.reference, explain)


def _student(
    recipe: Recipe,
    features: TaskFeatures,
    labelling: Labelling,
    start: StartingPoint,
    seed: int,
    runtime: RuntimeSettings,
    train: Train,
) -> Adapted:
    assert recipe.training and issubclass(recipe.kind, Method)
    table, extracted, teachers = features.table, features.extracted, features.teachers
    source, labels = start.source_model.card, labelling.labels
    course = start.course if teachers and not start.own_backbone else Course()
    if course.trained_leads and recipe.settings.start != "source":
        course = Course(unfamiliar=True)  # the rest suits only the labeller's own network
    kind, training, resolution = recipe.kind, course.of_student(recipe.training), recipe.resolution
    resolution = course.resolution if resolution == 1 else resolution
    recipe = replace(recipe, training=training, resolution=resolution)
    backbone, judge = start.own_backbone or start.backbone, extracted.judge(table)
    tried = training.augmentation
    unsafe = unsafe_changes(
        with_typical_moves(tried) if course.trained_leads else tried, table, backbone, runtime
    )
    torch.manual_seed(seed)
    size = backbone.size_at(resolution)
    network = resized(_starting_network(recipe, start, course, labelling, backbone), size)
    freeze(network, training.frozen_blocks)
    method, card = (
        kind(network, recipe.settings),
        _card(recipe, source, backbone, size, table, seed),
    )
    card.provenance[UNSAFE_CHANGES] = unsafe
    if teachers:
        card.provenance["parameters"]["teachers"] = teachers.provenance
    model, loader = Classifier(method, card), runtime.loader(card.preprocessing)
    pretrained = None if start.own_backbone else backbone.untrained(size)
    whole, left_out = extracted.target.reference, source.provenance[UNSAFE_CHANGES]
    reference = ReferenceFeatures(
        table.target, loader, pretrained, start.reference, whole, left_out
    )
    crops = LabelsInCrops(teachers, labels, runtime, not course.trained_leads) if teachers else None

    def score(found: Inference) -> float:
        return judge.score(
            Candidate(found.logits.argmax(dim=1).numpy(), reference(found.boxes).numpy())
        )

    task = Task(table, pretrained, reference, crops, course.trained_leads, course.unfamiliar)
    settings = without(unsafe, training)
    before = torch.from_numpy(judge.baseline.labels)
    trainer = train(
        Training(model, task, settings, seed, runtime, start.first_round, before, score)
    )
    target, last = trainer.inference, trainer.round_data
    assert target and last
    own = crops.within(last.source_boxes, last.target_boxes)[1] if crops else None
    finish(model, table, target, own, loader)
    explain = partial(_explain, method, table, last, method.as_shipped(loader))
    return Adapted(model, target, reference(target.boxes), explain, None if own is labels else own)


def _starting_network(
    recipe: Recipe, start: StartingPoint, course: Course, labelling: Labelling, backbone: Backbone
) -> Network:
    classes = len(start.source_model.classes)
    if recipe.settings.start != "source":
        return backbone.new_network(classes)
    if course.labeller is None:
        return start.source_model.method.get_submodule("vit").cpu().requires_grad_(True)
    network = resized(backbone.new_network(classes), backbone.size_at(course.resolution))
    network.load_state_dict({k: labelling.weights[f"{TRAINED}.{k}"] for k in network.state_dict()})
    return network


def _card(
    recipe: Recipe, source: ModelCard, backbone: Backbone, size: int, table: ImageTable, seed: int
) -> ModelCard:
    assert recipe.training is not None
    settings = recipe.settings.model_dump(mode="json")
    parameters = source.provenance["parameters"] | {
        "base": recipe.base,
        "settings": settings,
        "training": recipe.training.model_dump(mode="json"),
        "resolution": recipe.resolution,
        "backbone": backbone.card.name,
        "preprocessing": backbone.card.preprocessing.model_dump(mode="json"),
    }
    data = source.provenance["data"] | {"target": digest(table.target.hashes)}
    origin = provenance(seed, parameters, data)
    origin["starting_weights"] = backbone.card.starting_weights
    origin[SET_ASIDE] = table.share_drawn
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


def _explain(method: Method, table: ImageTable, last: RoundData, loader: Loader) -> Explanations:
    explained = sample(torch.arange(len(table.target)), _IMAGES_EXPLAINED)
    sampled = sample(torch.arange(len(table.labelled)), _SOURCE_IMAGES_SHOWN)
    views = loader.views(table.labelled, scale=method.input_scale, rows=sampled)
    pairs = None if last.target_boxes is None else last.pairs
    return Explanations(
        explained_rows=explained.numpy(),
        source_rows=sampled.numpy(),
        source_features=loader.scan(method.infer, views)[0].numpy(),
        source_boxes=None if last.source_boxes is None else last.source_boxes.numpy(),
        target_boxes=None if last.target_boxes is None else last.target_boxes.numpy(),
        cropped_pairs=None if pairs is None else sample(pairs, _PAIRS_SHOWN).numpy(),
        figures=method.explain(table.target, explained, loader),
    )
