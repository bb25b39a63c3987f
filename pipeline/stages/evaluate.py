"""Scores a run against whatever target labels there are. No other stage that scores or trains
can read them."""

from pathlib import Path

import numpy as np

from pcam.evaluation.estimate import Estimate, estimate_from_sample
from pcam.evaluation.scoring import UNLABELLED, score, true_numbers

from ..store import layout
from ..store.domains import Images, label_names
from ..store.evaluations import EVALUATION_FILE, Evaluation, RoundScores
from ..store.method_code import read_method_plan
from ..store.plans import ScoringPlan
from ..store.runs import ModelFacts, Predictions
from ..store.stage import Stage


def run(stage: Stage, source: str, target: str, method: str, seed: int) -> None:
    this = layout.Run(source, target, method, seed)
    facts, predictions = (
        ModelFacts.of(stage.input(this.model)),
        Predictions(stage.input(this.record)),
    )
    truth, given = _truth(stage, layout.index(target), facts)
    count, probabilities = len(facts.classes), predictions.answer_probabilities()
    found: dict[str, object] = {
        "target": score(truth, probabilities, count),
        "given": int(given.sum()),
    }
    if found["target"]:
        found["rounds"] = _rounds(truth, predictions, count)
        found["from_sample"] = _from_sample(truth[~given], probabilities[~given], count)
    if target in _plan(stage).held_out:
        truth, _ = _truth(stage, layout.index(target, "held_out"), facts)
        found["held_out"] = score(truth, _predict(stage, this), count)
    Evaluation.model_validate(found | {"classes": facts.classes}).write(
        this.evaluation / EVALUATION_FILE
    )


def _plan(stage: Stage) -> ScoringPlan:
    return ScoringPlan.read(stage.input(layout.SCORING_PLAN))


def _truth(stage: Stage, index: Path, facts: ModelFacts) -> tuple[np.ndarray, np.ndarray]:
    """The labels to score against, and which images were given for training and so have none."""
    names, mapping = label_names(stage, index), _plan(stage).class_mapping
    trained_on = set(facts.provenance.given_images)
    given = np.array([each in trained_on for each in Images(index).sha256])
    return np.where(given, UNLABELLED, true_numbers(names, facts.classes, mapping)), given


def _rounds(truth: np.ndarray, predictions: Predictions, classes: int) -> RoundScores:
    last = predictions.probabilities.argmax(axis=1)
    rounds = predictions.round_labels.T if predictions.has("round_labels") else [last]
    # Unknown is decided once, after the last round, and holds for all of them.
    rejected = predictions.answer_probabilities().argmax(axis=1) == classes
    certain = np.eye(classes + 1, dtype=np.float32)
    each = [score(truth, certain[np.where(rejected, classes, one)], classes) for one in rounds]
    return RoundScores(**{n: [getattr(one, n) for one in each] for n in RoundScores.model_fields})


def _from_sample(truth: np.ndarray, probabilities: np.ndarray, classes: int) -> Estimate | None:
    rest, known = truth == UNLABELLED, (truth != UNLABELLED) & (truth < classes)
    if not rest.any():
        return None
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
    if (truth == classes).any():
        # The rest has foreign images too, so its confidence says nothing of the classes alone.
        confidence = np.zeros_like(confidence)
    return estimate_from_sample(right[known], confidence[known], confidence[rest])


def _predict(stage: Stage, this: layout.Run) -> np.ndarray:
    # Imported here, as only a held-out split needs the model.
    from pcam.data.image_set import ImageSet
    from pcam.model import load

    from ..training.inputs import read_images
    from ..training.processes import runtime_of

    read_method_plan(stage, this.method)
    model, images = load(this.model), read_images(stage, this.target, "held_out")
    images = ImageSet(images.paths, images.hashes, model.card.decoding)  # as `predict` reads them
    loader = runtime_of(stage).loader(model.card.preprocessing)
    inference = model.method.to(loader.device).predict_domain(images, loader)
    return model.conclude(inference).probabilities.numpy()
