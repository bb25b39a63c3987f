"""Which model to use, and what to beware of, decided without target labels."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pcam.evaluation.cost import Cost
from pcam.evaluation.label_free import Candidate, Judge, Scores
from pcam.evaluation.warnings import share_warnings

_NOTABLE_LOSS_OF_AGREEMENT = 0.05
_LEAST_IMAGES_A_CLASS = 5
_CONVINCING_AGREEMENT = 0.5
_NOTABLE_GAIN_IN_REVERSE = 0.05
_CLOSE_SCORES = 0.02
_NOTABLE_EXPECTED_GAP = 2.0  # the estimates' mean error
_DECISIVE_EXPECTED_GAP = 20.0
_NOTABLY_FASTER = 1.5


class Verdict(NamedTuple):
    recommended: str
    reason: str
    scores: dict[str, dict[str, float]]
    warnings: dict[str, list[str]]
    close_call: str | None = None
    """Says which models the scores cannot tell from the recommended one."""


def decide(
    judge: Judge,
    candidates: Mapping[str, Candidate],
    classes: Sequence[str],
    costs: Mapping[str, Cost] | None = None,
    copies: int = 0,
    expected: Mapping[str, float] | None = None,
    teacher_of: Mapping[str, str] | None = None,
) -> Verdict:
    """The source model must be the first of `candidates`. Of equals, the first wins.

    `copies` is the number of the target's images that repeat another, and were left out here.
    `expected` are the teachers' estimates of accuracy. They favour the teachers' own students, so
    they only break a tie, or overrule unconvincing clusters by a wide gap. `teacher_of` names each
    student's teacher.
    """
    baseline = judge.scores(judge.baseline)
    scores = {name: judge.scores(candidate) for name, candidate in candidates.items()}
    before = np.bincount(judge.baseline.labels, minlength=len(classes))
    warnings = {
        name: [
            *_harm(scores[name], baseline),
            *share_warnings(
                np.bincount(each.labels, minlength=len(classes)),
                before,
                classes,
                scores[name].score > baseline.score,
            ),
        ]
        for name, each in candidates.items()
    }
    best = max(scores, key=lambda name: scores[name].score)
    reason = (
        "Of the models that still match the source's classes, its predictions agree best with "
        f"the target's own clusters: {scores[best].cluster_agreement:.2f}, where the source model "
        f"has {baseline.cluster_agreement:.2f}. This choice used no target label."
    )
    running = {
        name: scores[name] for name in scores if name not in _outdone(best, scores, expected)
    }
    if best not in running:
        beaten, best = best, max(running, key=lambda name: scores[name].score)
        reason = (
            f"The target's own clusters cannot tell it from {beaten}, and the teachers expect it "
            "to be clearly more accurate. This choice used no target label."
        )
    teacher = (teacher_of or {}).get(best)
    if teacher in running and scores[best].score - scores[teacher].score <= _CLOSE_SCORES:
        student, best = best, teacher
        reason = (
            f"The target's own clusters cannot tell it from its student {student}, which has "
            "learnt its answers for these very images, and is likely to do worse on new ones. "
            "This choice used no target label."
        )
    close_call = _close_call(best, running, costs) if costs else None
    rival = max(running, key=lambda name: scores[name].reverse_validation)
    if _follows_classes_better(scores[rival], scores[best]):
        best, close_call = rival, None
        reason = (
            "No model agrees well with the target's own clusters, and the classes that this one "
            f"sees match the labelled source best: {scores[best].reverse_validation:.0%}, where "
            f"the source model's match {baseline.reverse_validation:.0%}. "
            "This choice used no target label."
        )
    if scores[best].cluster_agreement < _CONVINCING_AGREEMENT and (
        ahead := _far_ahead(best, expected or {})
    ):
        for name in ahead:  # the same scores found the harm
            harm = set(_harm(scores[name], baseline))
            warnings[name] = [text for text in warnings[name] if text not in harm]
        beaten, best, close_call = best, _surest(ahead, teacher_of or {}), None
        reason = (
            f"The target's own clusters speak only weakly for {beaten}, and the teachers expect "
            "this model to be far more accurate. This choice used no target label."
        )
    if before.sum() < _LEAST_IMAGES_A_CLASS * len(classes):
        close_call = None
        best, reason = next(iter(candidates)), "The source model is the safe choice."
        warnings[best].append(_too_few(int(before.sum()), copies))
    elif scores[best].cluster_agreement < _CONVINCING_AGREEMENT:
        warnings[best].append(
            "This recommendation is uncertain: no model agrees well with the target's own "
            "clusters, so the small backbone may not see what tells these classes apart. Go by "
            "the accuracy on a labelled random sample of the target."
            + " If objects are small, add pcam to the methods."
            * ("pcam" not in candidates)
        )
    figures = {
        name: {
            "score": each.score,
            "cluster_agreement": each.cluster_agreement,
            "reverse_validation": each.reverse_validation,
        }
        for name, each in scores.items()
    }
    return Verdict(best, reason, figures, warnings, close_call)


def _outdone(
    best: str, scores: Mapping[str, Scores], expected: Mapping[str, float] | None
) -> set[str]:
    """The models that the teachers put clearly behind one of those that are level with `best`."""
    if not expected:
        return set()
    level = [name for name in scores if scores[best].score - scores[name].score <= _CLOSE_SCORES]
    floor = max(expected[name] for name in level) - _NOTABLE_EXPECTED_GAP
    return {name for name in level if expected[name] < floor}


def _far_ahead(of: str, expected: Mapping[str, float]) -> dict[str, float]:
    return {
        name: accuracy
        for name, accuracy in expected.items()
        if accuracy - expected[of] > _DECISIVE_EXPECTED_GAP
    }


def _surest(expected: Mapping[str, float], teacher_of: Mapping[str, str]) -> str:
    best = max(expected, key=lambda name: expected[name])
    teacher = teacher_of.get(best)
    if teacher in expected and expected[best] - expected[teacher] <= _NOTABLE_EXPECTED_GAP:
        return teacher
    return best


def _too_few(images: int, copies: int) -> str:
    cause = f"{images} target images are too few"
    if copies:
        kinds = "identical" if images == 1 else f"copies of only {images} different ones"
        cause = f"The target's {images + copies} images are {kinds}, which is too little"
    return (
        f"{cause} to tell whether adaptation helped, so the source model is recommended. Give "
        f"{_LEAST_IMAGES_A_CLASS} or more different images for each class."
    )


def _follows_classes_better(scores: Scores, other: Scores) -> bool:
    """Clusters that the other model hardly follows may be backgrounds, and then prove nothing."""
    gain = scores.reverse_validation - other.reverse_validation
    # Where the clusters cannot tell the two apart, a smaller gain decides.
    needed = (
        _CLOSE_SCORES if other.score - scores.score <= _CLOSE_SCORES else _NOTABLE_GAIN_IN_REVERSE
    )
    return other.cluster_agreement < _CONVINCING_AGREEMENT and gain > needed


def _close_call(best: str, scores: Mapping[str, Scores], costs: Mapping[str, Cost]) -> str | None:
    close = [name for name in scores if scores[best].score - scores[name].score <= _CLOSE_SCORES]
    if len(close) == 1:
        return None
    others = " or ".join(name for name in close if name != best)
    # Timings are noisy, so among models of about one speed the smallest counts as the cheapest.
    limit = _NOTABLY_FASTER * min(costs[name].milliseconds for name in close)
    fast = [name for name in close if costs[name].milliseconds <= limit]
    cheapest = min(fast, key=lambda name: (round(costs[name].megabytes), name != best))
    return (
        f"The scores cannot tell {best} from {others} on these images. None of them is cheaper "
        f"than {cheapest} ({costs[cheapest]})."
    )


def _harm(scores: Scores, baseline: Scores) -> Iterator[str]:
    if scores.vetoed:
        yield (
            "Adaptation has probably hurt: the classes that this model sees in the target match "
            f"{scores.reverse_validation:.0%} of the labelled source, and the source model's "
            f"match {baseline.reverse_validation:.0%}. Do not use it."
        )
    elif _follows_classes_better(scores, baseline):
        return
    elif scores.cluster_agreement < baseline.cluster_agreement - _NOTABLE_LOSS_OF_AGREEMENT:
        yield (
            "Adaptation has probably hurt: this model's predictions agree less with the target's "
            f"own clusters ({scores.cluster_agreement:.2f}) than the source model's "
            f"({baseline.cluster_agreement:.2f}). Prefer the recommended model."
        )
