"""A model of frozen teachers, fitted to features that are already at hand."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import NamedTuple

from torch import Tensor

from pcam.data.batches import Task
from pcam.hashing import digest
from pcam.methods.base import Inference
from pcam.methods.parts.frozen import FrozenMethod
from pcam.model import Classifier, ModelCard
from pcam.recipe.training import provenance
from pcam.teachers.class_names import class_texts, name_weights
from pcam.teachers.encoders import Encoder
from pcam.teachers.features import canvas
from pcam.teachers.fusion import Evidence, trust_in_names
from pcam.teachers.settings import EncoderCard, TeacherSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FrozenRecipe:
    base: str
    kind: type[FrozenMethod]
    teachers: TeacherSettings


class Encoded(NamedTuple):
    """One teacher's features of the labelled source images, and of the target."""

    card: EncoderCard
    source: Tensor
    target: Tensor


class Fitted(NamedTuple):
    model: Classifier
    source: Inference
    target: Inference


def fit_frozen(
    recipe: FrozenRecipe, task: Task, classes: Sequence[str], encoded: Sequence[Encoded], seed: int
) -> Fitted:
    """Nothing here is left to chance, so `seed` is only recorded."""
    assert task.target is not None
    all_cards = [each.card for each in encoded]
    cards, texts = recipe.kind.choose(all_cards), class_texts(classes, recipe.teachers.descriptions)
    evidence = [
        _evidence(each, texts, task.source_labels) for each in encoded if each.card in cards
    ]
    head = recipe.kind.fit(evidence, task.source_labels)
    method = recipe.kind([Encoder.pretrained(card) for card in cards], head)
    teachers = recipe.teachers.model_dump() | {"revisions": [card.revision for card in all_cards]}
    data = {"source": digest(task.source.hashes), "target": digest(task.target.hashes)}
    origin = provenance(seed, {"base": recipe.base, "teachers": teachers}, data)
    if any(card.library == "transformers" for card in cards):
        origin["versions"]["transformers"] = version("transformers")
    card = ModelCard(
        method=recipe.base,
        settings=method.settings.model_dump(mode="json"),
        architecture=None,
        classes=list(classes),
        preprocessing=canvas(all_cards),
        provenance=origin,
    )
    return Fitted(
        Classifier(method, card).eval(),
        method.infer_features([each.source for each in evidence]),
        method.infer_features([each.target for each in evidence]),
    )


def _evidence(encoded: Encoded, texts: Sequence[str], labels: Tensor) -> Evidence:
    if not encoded.card.reads_text:
        return Evidence(encoded.source, encoded.target, None)
    names = name_weights(encoded.card, texts)
    trust = trust_in_names(encoded.source, labels, names)
    log.info("The class names earn a trust of %.2f, of 1, from %s.", trust, encoded.card.name)
    return Evidence(encoded.source, encoded.target, names)
