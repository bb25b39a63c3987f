"""The rules that choose one model: by given labels, the teachers, or the target's clusters."""

from collections.abc import Mapping
from typing import NamedTuple

from pcam.judging.label_free import Scores
from pcam.judging.metrics import Finding

CLOSE_SCORES = 0.02
CONVINCING_AGREEMENT = 0.5
LEAST_GIVEN = 10
"""Fewer given labels choose no model."""
_NOTABLE_GAIN_IN_REVERSE = 0.05


class Choice(NamedTuple):
    name: str
    reason: Finding


def by_given_labels(left_out: Mapping[str, float]) -> Choice:
    """`left_out` says how well some models foresee each given label from the others."""
    best = max(left_out, key=lambda name: left_out[name])
    others = {name: score for name, score in left_out.items() if name != best}
    return Choice(best, Finding("foresees_given_labels", score=left_out[best], others=others))


def by_teachers(support: Mapping[str, float], teacher: str | None) -> Choice:
    """`support` is the share of a model's answers that the teachers vouch for.

    They have seen more than a student, so only a clear lead puts one ahead of `teacher`.
    """
    best = max(support, key=lambda name: support[name])
    if teacher and support[best] - support[teacher] <= CLOSE_SCORES:
        return Choice(teacher, Finding("is_the_teachers"))
    return Choice(best, Finding("most_vouched_for", share=support[best]))


def by_labeller(support: Mapping[str, float]) -> Choice:
    """Where the trained labeller leads, the teachers get no benefit of the doubt."""
    best = max(support, key=lambda name: support[name])
    return Choice(best, Finding("follows_labeller"))


def by_clusters(scores: Mapping[str, Scores], baseline: Scores) -> Choice:
    best = max(scores, key=lambda name: scores[name].score)
    rival = max(scores, key=lambda name: scores[name].reverse_validation)
    if follows_classes_better(scores[rival], scores[best]):
        return Choice(rival, Finding("matches_source", own=scores[rival], baseline=baseline))
    reason = Finding("agrees_with_clusters", own=scores[best], baseline=baseline)
    return Choice(best, reason)


def follows_classes_better(scores: Scores, other: Scores) -> bool:
    """Clusters that the other model hardly follows may be backgrounds, and then prove nothing."""
    gain = scores.reverse_validation - other.reverse_validation
    # Where the clusters cannot tell the two apart, a smaller gain decides.
    close = other.score - scores.score <= CLOSE_SCORES
    needed = CLOSE_SCORES if close else _NOTABLE_GAIN_IN_REVERSE
    return other.cluster_agreement < CONVINCING_AGREEMENT and gain > needed
