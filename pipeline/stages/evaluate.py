"""Scores a run against whatever target labels there are. No other stage that scores or trains
can read them."""

from pathlib import Path

import numpy as np

from pcam.hashing import file_hash
from pcam.judging.estimate import Estimate, estimate_from_sample, random_sample
from pcam.judging.scoring import UNLABELLED, score, true_numbers
from pcam.judging.seen_images import SeenImages

from ..store import layout
from ..store.domains import Images, label_names
from ..store.method_code import read_method_plan
from ..store.plans import ScoringPlan
from ..store.results import EVALUATION_FILE, Answers, Evaluation, RoundScores
from ..store.runs import ModelFacts, Predictions
from ..store.stage import Stage


def run(stage: Stage, source: str, target: str, method: str, seed: int) -> None:
    this = layout.Run(source, target, method, seed)
    facts, predictions = (
        ModelFacts.of(stage.input(this.model)),
        Predictions(stage.input(this.record)),
    )
    truth, hashes = _truth(stage, layout.index(target), facts)
    count, probabilities = len(facts.classes), predictions.answer_probabilities()
    seen = facts.seen_images
    is_open = np.array([each not in seen for each in hashes])
    found: dict[str, object] = {
        "target": score(truth, probabilities, count),
        "given": sum(map(seen.is_given, hashes)),
        "source_copies": sum(map(seen.is_source, hashes)),
        "unlabelled": int((truth[is_open] == UNLABELLED).sum()),
    }
    if found["target"]:
        found["rounds"] = _rounds(truth, predictions, count)
        if _is_random_sample(truth, hashes, seen, _plan(stage)):
            found["from_sample"] = _from_sample(truth[is_open], probabilities[is_open], count)
    answers = probabilities.argmax(axis=1)
    if target in _plan(stage).held_out:
        truth, others = _truth(stage, layout.index(target, "held_out"), facts)
        found["held_out"] = score(truth, probabilities := _predict(stage, this), count)
        hashes, answers = (
            np.append(hashes, others),
            np.append(answers, probabilities.argmax(axis=1)),
        )
    card = [file_hash(this.model / layout.MODEL_CARD)] * len(hashes)
    Answers.write(this.evaluation, sha256=hashes.tolist(), answer=answers, model=card)
    Evaluation.model_validate(found | {"classes": facts.classes}).write(
        this.evaluation / EVALUATION_FILE
    )


def _plan(stage: Stage) -> ScoringPlan:
    return ScoringPlan.read(stage.input(layout.SCORING_PLAN))


def _truth(stage: Stage, index: Path, facts: ModelFacts) -> tuple[np.ndarray, np.ndarray]:
    """The labels to score against, of which images that were trained on have none, and hashes."""
    names, hashes, seen = label_names(stage, index), Images(index).sha256, facts.seen_images
    truth = true_numbers(names, facts.classes, _plan(stage).class_mapping)
    return np.where([each in seen for each in hashes], UNLABELLED, truth), hashes


def _is_random_sample(
    truth: np.ndarray, hashes: np.ndarray, seen: SeenImages, plan: ScoringPlan
) -> bool:
    """People label the easy or the odd images first. So it takes their word, or else just the
    images that `pcam suggest --random` draws."""
    labelled = set(hashes[truth != UNLABELLED])
    distinct = [each for each in dict.fromkeys(hashes) if not seen.is_given(each)]
    drawn = random_sample(np.array(distinct), len(distinct), plan.first_seed)
    scored = [each for each in drawn if each not in seen]
    return plan.labelled_at_random or labelled == set(scored[: len(labelled)])


def _rounds(truth: np.ndarray, predictions: Predictions, classes: int) -> RoundScores:
    rounds = predictions.round_labels.T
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
    from pcam.encoders.teacher_features import encode_domain
    from pcam.methods.parts.frozen import FrozenMethod
    from pcam.model import load

    from ..store.inputs import read_images
    from .parts.processes import runtime_of

    read_method_plan(stage, this.method)
    model, images = load(this.model), read_images(stage, this.target, "held_out")
    images = ImageSet(images.paths, images.hashes, model.card.decoding)  # as `predict` reads them
    method, runtime, view = model.method, runtime_of(stage), model.card.preprocessing
    if isinstance(method, FrozenMethod):
        name = f"the held-out part of {this.target}"
        features = encode_domain(images, method.cards, runtime, name, view=view)
        inference = method.infer_features(features)
    else:
        loader = method.as_shipped(runtime.loader(view))
        inference = method.to(loader.device).predict_domain(images, loader)
    return model.conclude(inference).probabilities.numpy()
