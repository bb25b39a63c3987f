"""Which model to use, and what to beware of, decided without target labels."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pcam.evaluation.label_free import Candidate, Judge, Scores
from pcam.evaluation.warnings import share_warnings

_NOTABLE_LOSS_OF_AGREEMENT = 0.05
_LEAST_IMAGES_A_CLASS = 5
_CONVINCING_AGREEMENT = 0.5


class Verdict(NamedTuple):
    recommended: str
    reason: str
    scores: dict[str, dict[str, float]]
    warnings: dict[str, list[str]]


def decide(judge: Judge, candidates: Mapping[str, Candidate], classes: Sequence[str]) -> Verdict:
    """The source model must be the first of `candidates`. Of equals, the first wins."""
    baseline = judge.scores(judge.baseline)
    scores = {name: judge.scores(candidate) for name, candidate in candidates.items()}
    before = np.bincount(judge.baseline.labels, minlength=len(classes))
    warnings = {
        name: [
            *_harm(scores[name], baseline),
            *share_warnings(np.bincount(each.labels, minlength=len(classes)), before, classes),
        ]
        for name, each in candidates.items()
    }
    best = max(scores, key=lambda name: scores[name].score)
    reason = (
        "Of the models that still match the source's classes, its predictions agree best with "
        f"the target's own clusters: {scores[best].cluster_agreement:.2f}, where the source model "
        f"has {baseline.cluster_agreement:.2f}. No target label was used."
    )
    if before.sum() < _LEAST_IMAGES_A_CLASS * len(classes):
        best, reason = next(iter(candidates)), "The source model is the safe choice."
        warnings[best].append(
            f"{before.sum()} target images are too few to tell whether adaptation helped, so the "
            f"source model is recommended. Give {_LEAST_IMAGES_A_CLASS} or more for each class."
        )
    elif scores[best].cluster_agreement < _CONVINCING_AGREEMENT:
        warnings[best].append(
            "This recommendation is uncertain: no model agrees well with the target's own "
            "clusters, which may be backgrounds. Label a few target images to check. If objects "
            "are small, keep pcam among the methods."
        )
    figures = {
        name: {
            "score": each.score,
            "cluster_agreement": each.cluster_agreement,
            "reverse_validation": each.reverse_validation,
        }
        for name, each in scores.items()
    }
    return Verdict(best, reason, figures, warnings)


def _harm(scores: Scores, baseline: Scores) -> Iterator[str]:
    if scores.vetoed:
        yield (
            "Adaptation has probably hurt: the classes that this model sees in the target match "
            f"{scores.reverse_validation:.0%} of the labelled source, and the source model's "
            f"match {baseline.reverse_validation:.0%}. Do not use it."
        )
    elif scores.cluster_agreement < baseline.cluster_agreement - _NOTABLE_LOSS_OF_AGREEMENT:
        yield (
            "Adaptation has probably hurt: this model's predictions agree less with the target's "
            f"own clusters ({scores.cluster_agreement:.2f}) than the source model's "
            f"({baseline.cluster_agreement:.2f}). Prefer the recommended model."
        )
