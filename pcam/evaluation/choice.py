"""The rules that choose one model from its label-free scores and the teachers' estimates."""

from collections.abc import Mapping
from typing import NamedTuple

from pcam.evaluation.label_free import Scores

CLOSE_SCORES = 0.02
CONVINCING_AGREEMENT = 0.5
LEAST_GIVEN = 10
"""Fewer given labels choose no model."""
_NOTABLE_GAIN_IN_REVERSE = 0.05
_NOTABLE_EXPECTED_GAP = 2.0  # the estimates' mean error
_DECISIVE_EXPECTED_GAP = 20.0


class Choice(NamedTuple):
    name: str
    reason: str
    level: tuple[str, ...] = ()
    """The models that the scores cannot tell from it, itself among them."""
    cleared: tuple[str, ...] = ()
    """The models whose poor scores the teachers or the given labels overruled."""


def choose(
    scores: Mapping[str, Scores],
    baseline: Scores,
    expected: Mapping[str, float],
    teacher_of: Mapping[str, str],
) -> Choice:
    """`expected` are the teachers' estimates of accuracy, and `teacher_of` has the students.

    The estimates favour the teachers and their students. So they only break a tie, or overrule
    unconvincing clusters by a wide gap.
    """
    choice = _by_scores(scores, baseline, expected, teacher_of)
    ahead = [n for n in expected if expected[n] - expected[choice.name] > _DECISIVE_EXPECTED_GAP]
    if not ahead or scores[choice.name].cluster_agreement >= CONVINCING_AGREEMENT:
        return choice
    best = max(ahead, key=lambda name: expected[name])
    teacher = teacher_of.get(best)
    if teacher in ahead and expected[best] - expected[teacher] <= _NOTABLE_EXPECTED_GAP:
        best = teacher
    reason = (
        f"The target's own clusters speak only weakly for {choice.name}, and the teachers expect "
        "this model to be far more accurate."
    )
    return Choice(best, reason, cleared=tuple(ahead))


def by_given_labels(left_out: Mapping[str, float], teacher_of: Mapping[str, str]) -> Choice:
    """`left_out` says how well some models foresee each given label from the others."""
    best = max(left_out, key=lambda name: left_out[name])
    reason = "The target's own clusters cannot judge the models here. "
    if others := ", ".join(f"{n} has {score:.0%}" for n, score in left_out.items() if n != best):
        reason += (
            "This one best foresees each given label from the others, with a mean probability "
            f"of {left_out[best]:.0%}, where {others}."
        )
    else:
        reason += "This one has weighed its evidence by the given labels."
    students = [name for name, teacher in teacher_of.items() if teacher == best]
    return Choice(best, reason, cleared=(best, *students))


def is_ahead(name: str, other: str, expected: Mapping[str, float]) -> bool:
    """Whether the teachers expect the model to be clearly more accurate than the other."""
    return expected[name] - expected[other] > _NOTABLE_EXPECTED_GAP


def follows_classes_better(scores: Scores, other: Scores) -> bool:
    """Clusters that the other model hardly follows may be backgrounds, and then prove nothing."""
    gain = scores.reverse_validation - other.reverse_validation
    # Where the clusters cannot tell the two apart, a smaller gain decides.
    close = other.score - scores.score <= CLOSE_SCORES
    needed = CLOSE_SCORES if close else _NOTABLE_GAIN_IN_REVERSE
    return other.cluster_agreement < CONVINCING_AGREEMENT and gain > needed


def _by_scores(
    scores: Mapping[str, Scores],
    baseline: Scores,
    expected: Mapping[str, float],
    teacher_of: Mapping[str, str],
) -> Choice:
    best = max(scores, key=lambda name: scores[name].score)
    reason = (
        "Of the models that still match the source's classes, its predictions agree best with "
        f"the target's own clusters: {scores[best].cluster_agreement:.2f}, where the source model "
        f"has {baseline.cluster_agreement:.2f}."
    )
    outdone = _outdone(_level_with(best, scores), expected)
    running = {name: each for name, each in scores.items() if name not in outdone}
    if best in outdone:
        beaten, best = best, max(running, key=lambda name: scores[name].score)
        reason = (
            f"The target's own clusters cannot tell it from {beaten}, and the teachers expect it "
            "to be clearly more accurate."
        )
    if teacher_of.get(best) in _level_with(best, running):
        student, best = best, teacher_of[best]
        reason = (
            f"The target's own clusters cannot tell it from its student {student}, which has "
            "learnt its answers for these very images, and is likely to do worse on new ones."
        )
    rival = max(running, key=lambda name: scores[name].reverse_validation)
    if not follows_classes_better(scores[rival], scores[best]):
        return Choice(best, reason, _level_with(best, running))
    reason = (
        "No model agrees well with the target's own clusters, and the classes that this one "
        f"sees match the labelled source best: {scores[rival].reverse_validation:.0%}, where "
        f"the source model's match {baseline.reverse_validation:.0%}."
    )
    return Choice(rival, reason)


def _level_with(best: str, scores: Mapping[str, Scores]) -> tuple[str, ...]:
    return tuple(name for name in scores if scores[best].score - scores[name].score <= CLOSE_SCORES)


def _outdone(level: tuple[str, ...], expected: Mapping[str, float]) -> set[str]:
    """Those of the models that the teachers put clearly behind another of them."""
    if not expected:
        return set()
    floor = max(expected[name] for name in level) - _NOTABLE_EXPECTED_GAP
    return {name for name in level if expected[name] < floor}
