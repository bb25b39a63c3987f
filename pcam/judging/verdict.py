"""Which model to use, and what to beware of, decided without the labels that score them."""

from collections.abc import Collection, Mapping, Sequence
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
from pcam.judging.estimate import Estimate, Gap, why_doubtful
from pcam.judging.label_free import Candidate, Judge, Scores
from pcam.judging.metrics import Finding
from pcam.labelling.pseudo_labels import PseudoLabels

_LEAST_IMAGES_A_CLASS = 5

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
    unseen: Mapping[str, np.ndarray] = {}
    """For each student: the images that it has not trained on, which alone speak for it."""


class Verdict(NamedTuple):
    recommended: str
    reason: Finding
    scores: dict[str, Scores]
    warnings: Warnings
    best_small: str | None = None
    estimates: Mapping[str, Estimate] = {}
    gaps: Mapping[str, Gap] = {}
    withheld: Finding | None = None
    """Why there are no estimates."""
    notes: Sequence[Finding] = ()
    """About the target itself, whichever model is used."""
    best_of_all: str | None = None
    """Where the budget rules it out."""


def decide(
    judge: Judge,
    candidates: Mapping[str, Candidate],
    classes: Sequence[str],
    small: Collection[str] = (),
    copies: int = 0,
    taught: TeachersLabels | None = None,
    left_out: Mapping[str, float] | None = None,
    affordable: Collection[str] | None = None,
) -> Verdict:
    """The source model must be the first of `candidates`. Of equals, the first wins.

    `small` names those that are one network, and not the teachers.
    `copies` is the number of the target's images that repeat another, and were left out here.
    `by_given_labels` explains `left_out`. `affordable` names those that fit the budget.
    """
    scores = {name: judge.scores(candidate) for name, candidate in candidates.items()}
    if taught:
        scores = {name: each._replace(vetoed=False) for name, each in scores.items()}
        choice, merit, warnings, doubt = _ask_teachers(taught, candidates, classes)
    else:
        choice, warnings, doubt = _ask_clusters(judge, scores, candidates, classes)
        merit = {name: each.score for name, each in scores.items()}
    reason = Finding("without_labels", reason=choice.reason, but_given=bool(left_out))
    if left_out and len(left_out) > 1:
        choice = by_given_labels(left_out)
        reason, warnings[choice.name] = choice.reason, []  # the labels know better than the signs
    best_of_all = None
    if affordable is not None:
        small = [name for name in small if name in affordable]
        if choice.name not in affordable:
            best_of_all, reason = choice.name, Finding("best_within_budget", best=choice.name)
            choice = Choice(max(affordable, key=lambda name: merit[name]), reason)
    images, wanted = len(judge.baseline.labels), _LEAST_IMAGES_A_CLASS
    if images < wanted * len(classes) and (doubt or not taught):
        warnings[choice.name].append(
            Finding("too_few", images=images, copies=copies, wanted=wanted)
        )
    elif doubt:
        warnings[choice.name].append(Finding("uncertain", cause=doubt, methods=[*candidates]))
    best_small = max(small, key=lambda name: (name == choice.name, merit[name]), default=None)
    return Verdict(choice.name, reason, scores, warnings, best_small, best_of_all=best_of_all)


def _ask_teachers(
    taught: TeachersLabels, candidates: Mapping[str, Candidate], classes: Sequence[str]
) -> tuple[Choice, dict[str, float], Warnings, Finding | None]:
    """The choice, each model's support, the warnings, and any cause for doubt.

    The backbone's clusters have no say: a skewed or small target, or a domain that the backbone
    does not know, turns them against the best model.
    """
    doubt = why_doubtful(taught.whole, taught.trained_leads)
    support, on_unseen, warnings = dict[str, float](), dict[str, float](), Warnings()
    for name, (labels, _) in candidates.items():
        # Teachers that see the classes badly are no judges of a crop either.
        pseudo = taught.whole if doubt else taught.in_crops.get(name, taught.whole)
        theirs = pseudo.labels.numpy()
        agrees, sure = labels == theirs, pseudo.chance_of(pseudo.labels)
        support[name] = sure * float(agrees.mean())
        on_unseen[name] = sure * float(agrees[taught.unseen.get(name, slice(None))].mean())
        counts, before = (np.bincount(each, minlength=len(classes)) for each in (labels, theirs))
        warnings[name] = [*harm.in_shares(counts, before, classes, of_teachers=True)]
    of_baseline = next(iter(support.values()))
    for name, share in support.items():
        if share < of_baseline - harm.NOTABLE_LOSS_OF_AGREEMENT:
            sign = Finding("less_vouched_for", own=share, baseline=of_baseline)
            warnings[name].insert(0, Finding("hurt", sign=sign, blind=bool(doubt), vetoed=False))
    choice = (
        by_labeller(on_unseen) if taught.trained_leads else by_teachers(on_unseen, taught.teacher)
    )
    return choice, on_unseen, warnings, doubt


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
