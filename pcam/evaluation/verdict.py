"""Which model to use, and what to beware of, decided without the labels that score them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pcam.evaluation.choice import (
    CONVINCING_AGREEMENT,
    by_given_labels,
    choose,
    follows_classes_better,
    is_ahead,
)
from pcam.evaluation.cost import Cost
from pcam.evaluation.label_free import Candidate, Judge, Scores
from pcam.evaluation.warnings import share_warnings

_NOTABLE_LOSS_OF_AGREEMENT = 0.05
_LEAST_IMAGES_A_CLASS = 5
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
    left_out: Mapping[str, float] | None = None,
) -> Verdict:
    """The source model must be the first of `candidates`. Of equals, the first wins.

    `copies` is the number of the target's images that repeat another, and were left out here.
    `choose` explains `expected` and `teacher_of`, and `by_given_labels` explains `left_out`.
    """
    baseline = judge.scores(judge.baseline)
    scores = {name: judge.scores(candidate) for name, candidate in candidates.items()}
    before = np.bincount(judge.baseline.labels, minlength=len(classes))
    best_agreement = max(each.cluster_agreement for each in scores.values())
    blind = not expected and best_agreement < CONVINCING_AGREEMENT
    choice = choose(scores, baseline, expected or {}, teacher_of or {})
    but = " but those given for training" if left_out else ""
    choice = choice._replace(reason=f"{choice.reason} This choice used no target label{but}.")
    if left_out and best_agreement < CONVINCING_AGREEMENT:
        by_labels = by_given_labels(left_out, teacher_of or {})
        if not expected or is_ahead(by_labels.name, choice.name, expected):
            choice = by_labels
    warnings = {
        name: [
            *(() if name in choice.cleared else _harm(scores[name], baseline, blind)),
            *share_warnings(
                np.bincount(each.labels, minlength=len(classes)),
                before,
                classes,
                scores[name].score > baseline.score,
            ),
        ]
        for name, each in candidates.items()
    }
    best, reason = choice.name, choice.reason
    close_call = _close_call(best, choice.level, costs) if costs else None
    if before.sum() < _LEAST_IMAGES_A_CLASS * len(classes):
        close_call = None
        best, reason = next(iter(candidates)), "The source model is the safe choice."
        warnings[best].append(_too_few(int(before.sum()), copies))
    elif scores[best].cluster_agreement < CONVINCING_AGREEMENT:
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


def _too_few(images: int, copies: int) -> str:
    cause = f"{images} target images are too few"
    if copies:
        kinds = "identical" if images == 1 else f"copies of only {images} different ones"
        cause = f"The target's {images + copies} images are {kinds}, which is too little"
    return (
        f"{cause} to tell whether adaptation helped, so the source model is recommended. Give "
        f"{_LEAST_IMAGES_A_CLASS} or more different images for each class."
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
    """`blind` says that neither the clusters nor the teachers can judge this target."""
    if scores.vetoed:
        advice = "Do not use it."
        sign = (
            "the classes that this model sees in the target match "
            f"{scores.reverse_validation:.0%} of the labelled source, and the source model's "
            f"match {baseline.reverse_validation:.0%}"
        )
    elif follows_classes_better(scores, baseline):
        return
    elif scores.cluster_agreement < baseline.cluster_agreement - _NOTABLE_LOSS_OF_AGREEMENT:
        advice = "Prefer the recommended model."
        sign = (
            "this model's predictions agree less with the target's own clusters "
            f"({scores.cluster_agreement:.2f}) than the source model's "
            f"({baseline.cluster_agreement:.2f})"
        )
    else:
        return
    if blind:
        yield (
            f"Adaptation may have hurt: {sign}. But no model's scores are convincing on this "
            "target, so compare the models on labelled images."
        )
    else:
        yield f"Adaptation has probably hurt: {sign}. {advice}"
