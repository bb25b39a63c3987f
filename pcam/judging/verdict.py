"""Which model to use, and what to beware of, decided without the labels that score them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pcam.judging import harm
from pcam.judging.choice import (
    CONVINCING_AGREEMENT,
    Choice,
    by_clusters,
    by_given_labels,
    by_labeller,
    by_teachers,
)
from pcam.judging.estimate import Estimate, why_withheld
from pcam.judging.label_free import Candidate, Judge, Scores
from pcam.judging.metrics import Cost, Finding
from pcam.labelling.pseudo_labels import PseudoLabels

_LEAST_IMAGES_A_CLASS = 5
_NOTABLY_FASTER = 1.5

Warnings = dict[str, list[Finding]]


class TeachersLabels(NamedTuple):
    """The pseudo-labels of the judged images."""

    whole: PseudoLabels
    in_crops: Mapping[str, PseudoLabels]
    """For the models that had the teachers look at their crops."""
    teacher: str | None = None
    """The candidate that is the teachers themselves."""
    trained_leads: bool = False
    """The labels are mostly the trained labeller's."""


class Verdict(NamedTuple):
    recommended: str
    reason: Finding
    scores: dict[str, Scores]
    warnings: Warnings
    close_call: Finding | None = None
    """The models that the scores cannot tell from the recommended one."""
    estimates: Mapping[str, Estimate] = {}
    withheld: Finding | None = None
    """Why there are no estimates."""
    notes: Sequence[Finding] = ()
    """About the target itself, whichever model is used."""


def decide(
    judge: Judge,
    candidates: Mapping[str, Candidate],
    classes: Sequence[str],
    costs: Mapping[str, Cost] | None = None,
    copies: int = 0,
    taught: TeachersLabels | None = None,
    left_out: Mapping[str, float] | None = None,
) -> Verdict:
    """The source model must be the first of `candidates`. Of equals, the first wins.

    `copies` is the number of the target's images that repeat another, and were left out here.
    `by_given_labels` explains `left_out`.
    """
    scores = {name: judge.scores(candidate) for name, candidate in candidates.items()}
    if taught:
        scores = {name: each._replace(vetoed=False) for name, each in scores.items()}
        choice, warnings, doubt = _ask_teachers(taught, candidates, classes)
    else:
        choice, warnings, doubt = _ask_clusters(judge, scores, candidates, classes)
    reason = Finding("without_labels", reason=choice.reason, but_given=bool(left_out))
    if left_out and len(left_out) > 1:
        choice = by_given_labels(left_out)
        reason, warnings[choice.name] = choice.reason, []  # the labels know better than the signs
    images, wanted = len(judge.baseline.labels), _LEAST_IMAGES_A_CLASS
    if images < wanted * len(classes) and (doubt or not taught):
        warnings[choice.name].append(
            Finding("too_few", images=images, copies=copies, wanted=wanted)
        )
    elif doubt:
        warnings[choice.name].append(Finding("uncertain", cause=doubt, methods=[*candidates]))
    close_call = _close_call(choice.name, choice.level, costs) if costs else None
    return Verdict(choice.name, reason, scores, warnings, close_call)


def _ask_teachers(
    taught: TeachersLabels, candidates: Mapping[str, Candidate], classes: Sequence[str]
) -> tuple[Choice, Warnings, Finding | None]:
    """The choice, the warnings, and any cause for doubt.

    The backbone's clusters have no say: a skewed or small target, or a domain that the backbone
    does not know, turns them against the best model.
    """
    doubt = why_withheld(taught.whole, taught.trained_leads)
    support, warnings = dict[str, float](), Warnings()
    for name, (labels, _) in candidates.items():
        # Teachers that see the classes badly are no judges of a crop either.
        pseudo = taught.whole if doubt else taught.in_crops.get(name, taught.whole)
        theirs = pseudo.labels.numpy()
        support[name] = float((labels == theirs).mean()) * pseudo.chance_of(pseudo.labels)
        counts, before = (np.bincount(each, minlength=len(classes)) for each in (labels, theirs))
        warnings[name] = [*harm.in_shares(counts, before, classes, of_teachers=True)]
    of_baseline = next(iter(support.values()))
    for name, share in support.items():
        if share < of_baseline - harm.NOTABLE_LOSS_OF_AGREEMENT:
            sign = Finding("less_vouched_for", own=share, baseline=of_baseline)
            warnings[name].insert(0, Finding("hurt", sign=sign, blind=bool(doubt), vetoed=False))
    choice = by_labeller(support) if taught.trained_leads else by_teachers(support, taught.teacher)
    return choice, warnings, doubt


def _ask_clusters(
    judge: Judge,
    scores: Mapping[str, Scores],
    candidates: Mapping[str, Candidate],
    classes: Sequence[str],
) -> tuple[Choice, Warnings, Finding | None]:
    baseline = judge.scores(judge.baseline)
    choice, warnings = by_clusters(scores, baseline), Warnings()
    before = np.bincount(judge.baseline.labels, minlength=len(classes))
    blind = max(each.cluster_agreement for each in scores.values()) < CONVINCING_AGREEMENT
    for name, (labels, _) in candidates.items():
        counts, own = np.bincount(labels, minlength=len(classes)), scores[name]
        shares = harm.in_shares(counts, before, classes, clusters_better=own.score > baseline.score)
        warnings[name] = [*harm.in_scores(own, baseline, blind), *shares]
    is_convincing = scores[choice.name].cluster_agreement >= CONVINCING_AGREEMENT
    return choice, warnings, None if is_convincing else Finding("weak_clusters")


def _close_call(best: str, close: Sequence[str], costs: Mapping[str, Cost]) -> Finding | None:
    if len(close) < 2:
        return None
    # Timings are noisy, so among models of about one speed the smallest counts as the cheapest.
    limit = _NOTABLY_FASTER * min(costs[name].milliseconds for name in close)
    fast = [name for name in close if costs[name].milliseconds <= limit]
    cheapest = min(fast, key=lambda name: (round(costs[name].megabytes), name != best))
    return Finding("close_call", best=best, close=close, cheapest=cheapest, cost=costs[cheapest])
