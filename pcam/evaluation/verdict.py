"""Which model to use, and what to beware of, decided without the labels that score them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pcam.evaluation.choice import (
    CONVINCING_AGREEMENT,
    Choice,
    by_clusters,
    by_given_labels,
    by_teachers,
    follows_classes_better,
)
from pcam.evaluation.cost import Cost
from pcam.evaluation.estimate import Beliefs, why_withheld
from pcam.evaluation.label_free import Candidate, Judge, Scores
from pcam.evaluation.warnings import share_warnings

_NOTABLE_LOSS_OF_AGREEMENT = 0.05
_LEAST_IMAGES_A_CLASS = 5
_NOTABLY_FASTER = 1.5

Warnings = dict[str, list[str]]


class Taught(NamedTuple):
    """What the teachers make of the judged images."""

    whole: Beliefs
    own: Mapping[str, Beliefs]
    """For the models that learnt from them, within any crops that those look at."""
    teacher: str | None = None
    """The candidate that is the teachers themselves."""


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
    taught: Taught | None = None,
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
    but = " but those given for training" if left_out else ""
    choice = choice._replace(reason=f"{choice.reason} This choice used no target label{but}.")
    if left_out and len(left_out) > 1:
        choice = by_given_labels(left_out)
        warnings[choice.name] = []  # the labels know better than the signs
    images = len(judge.baseline.labels)
    if images < _LEAST_IMAGES_A_CLASS * len(classes) and (doubt or not taught):
        warnings[choice.name].append(_too_few(images, copies))
    elif doubt:
        warnings[choice.name].append(
            f"This recommendation is uncertain: {doubt}. Go by the accuracy on a labelled random "
            "sample of the target."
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
    close_call = _close_call(choice.name, choice.level, costs) if costs else None
    return Verdict(choice.name, choice.reason, figures, warnings, close_call)


def _ask_teachers(
    taught: Taught, candidates: Mapping[str, Candidate], classes: Sequence[str]
) -> tuple[Choice, Warnings, str | None]:
    """The choice, the warnings, and any cause for doubt.

    The backbone's clusters have no say: a skewed or small target, or a domain that the backbone
    does not know, turns them against the best model.
    """
    doubt, support, warnings = why_withheld(taught.whole), dict[str, float](), Warnings()
    for name, (labels, _) in candidates.items():
        # Teachers that see the classes badly are no judges of a crop either.
        beliefs = taught.whole if doubt else taught.own.get(name, taught.whole)
        support[name] = float((labels == beliefs.labels).mean()) * beliefs.chance_of(beliefs.labels)
        counts, theirs = (np.bincount(e, minlength=len(classes)) for e in (labels, beliefs.labels))
        warnings[name] = [*share_warnings(counts, theirs, classes, "the teachers")]
    of_baseline = next(iter(support.values()))
    for name, share in support.items():
        if share < of_baseline - _NOTABLE_LOSS_OF_AGREEMENT:
            sign = (
                f"the teachers vouch for {share:.0%} of this model's answers, and for "
                f"{of_baseline:.0%} of the source model's"
            )
            warnings[name].insert(0, _hurt(sign, "Prefer the recommended model.", bool(doubt)))
    return by_teachers(support, taught.teacher), warnings, doubt


def _ask_clusters(
    judge: Judge,
    scores: Mapping[str, Scores],
    candidates: Mapping[str, Candidate],
    classes: Sequence[str],
) -> tuple[Choice, Warnings, str | None]:
    baseline = judge.scores(judge.baseline)
    choice, warnings = by_clusters(scores, baseline), Warnings()
    before = np.bincount(judge.baseline.labels, minlength=len(classes))
    blind = max(each.cluster_agreement for each in scores.values()) < CONVINCING_AGREEMENT
    for name, (labels, _) in candidates.items():
        counts, gains = (
            np.bincount(labels, minlength=len(classes)),
            scores[name].score > baseline.score,
        )
        warnings[name] = [
            *_harm(scores[name], baseline, blind),
            *share_warnings(counts, before, classes, "the source model", gains),
        ]
    doubt = (
        "no model agrees well with the target's own clusters, so the small backbone may not see "
        "what tells these classes apart"
    )
    is_convincing = scores[choice.name].cluster_agreement >= CONVINCING_AGREEMENT
    return choice, warnings, None if is_convincing else doubt


def _too_few(images: int, copies: int) -> str:
    cause = f"{images} target images are too few"
    if copies:
        kinds = "identical" if images == 1 else f"copies of only {images} different ones"
        cause = f"The target's {images + copies} images are {kinds}, which is too little"
    return (
        f"{cause} to be sure of this recommendation. Give {_LEAST_IMAGES_A_CLASS} or more "
        "different images for each class."
    )


def _close_call(best: str, close: Sequence[str], costs: Mapping[str, Cost]) -> str | None:
    if len(close) < 2:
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


def _harm(scores: Scores, baseline: Scores, blind: bool) -> Iterator[str]:
    if scores.vetoed:
        sign = (
            "the classes that this model sees in the target match "
            f"{scores.reverse_validation:.0%} of the labelled source, and the source model's "
            f"match {baseline.reverse_validation:.0%}"
        )
        yield _hurt(sign, "Do not use it.", blind)
    elif (
        scores.cluster_agreement < baseline.cluster_agreement - _NOTABLE_LOSS_OF_AGREEMENT
        and not follows_classes_better(scores, baseline)
    ):
        sign = (
            "this model's predictions agree less with the target's own clusters "
            f"({scores.cluster_agreement:.2f}) than the source model's "
            f"({baseline.cluster_agreement:.2f})"
        )
        yield _hurt(sign, "Prefer the recommended model.", blind)


def _hurt(sign: str, advice: str, blind: bool) -> str:
    """`blind` says that what judges the models sees this target badly."""
    if blind:
        return (
            f"Adaptation may have hurt: {sign}. But no model's scores are convincing on this "
            "target, so compare the models on labelled images."
        )
    return f"Adaptation has probably hurt: {sign}. {advice}"
