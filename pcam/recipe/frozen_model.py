"""A model of frozen teachers, fitted to features that are already at hand."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import NamedTuple

from pcam.evaluation.estimate import Beliefs
from pcam.hashing import digest
from pcam.methods.base import Inference
from pcam.methods.parts.frozen import FrozenMethod
from pcam.model import Classifier, ModelCard
from pcam.recipe.finishing import finish
from pcam.recipe.training import provenance
from pcam.teachers.encoders import Encoder
from pcam.teachers.features import canvas
from pcam.teachers.settings import TeacherSettings
from pcam.teachers.teaching import Teaching


@dataclass(frozen=True)
class FrozenRecipe:
    base: str
    kind: type[FrozenMethod]
    teachers: TeacherSettings


class Fitted(NamedTuple):
    model: Classifier
    source: Inference
    target: Inference
    beliefs: Beliefs


def fit_frozen(
    recipe: FrozenRecipe, classes: Sequence[str], teaching: Teaching, seed: int
) -> Fitted:
    """Nothing here is left to chance, so `seed` is only recorded."""
    task = teaching.task
    assert task.target is not None
    cards = recipe.kind.choose(teaching.cards)
    encoded = [each for each in teaching.encoded if each.card in cards]
    evidence = [teaching.evidence[teaching.cards.index(card)] for card in cards if not card.patches]
    fusion = teaching.fusion
    head = recipe.kind.fit(evidence, fusion)
    method = recipe.kind([Encoder.pretrained(card) for card in cards], head)
    method.left_out = fusion.left_out if head is fusion.adapted else None
    data = {"source": digest(task.source.hashes), "target": digest(task.target.hashes)}
    origin = provenance(seed, {"base": recipe.base, "teachers": teaching.provenance}, data)
    if any(card.library == "transformers" for card in cards):
        origin["versions"]["transformers"] = version("transformers")
    card = ModelCard(
        method=recipe.base,
        settings=method.settings.model_dump(mode="json"),
        architecture=None,
        classes=list(classes),
        preprocessing=canvas(teaching.cards),
        provenance=origin,
    )
    model, beliefs = Classifier(method, card).eval(), teaching.beliefs()
    source = method.infer_features([each.source for each in encoded])
    target = method.infer_features([each.target for each in encoded])
    finish(model, task, target, beliefs, teaching.loader, source.features)
    return Fitted(model, source, target, beliefs)
