"""Signs, in predictions alone, that adaptation has gone wrong."""

from collections.abc import Iterator, Sequence

import numpy as np

from pcam.judging.choice import follows_classes_better
from pcam.judging.label_free import Scores, effective_classes, typical_size
from pcam.judging.metrics import Finding

NOTABLE_LOSS_OF_AGREEMENT = 0.05


def in_shares(
    counts: np.ndarray,
    before: np.ndarray,
    classes: Sequence[str],
    of_teachers: bool = False,
    clusters_better: bool = False,
) -> Iterator[Finding]:
    """`counts` are a model's predictions of each class, and `before` the source model's or theirs.

    Where the target lacks classes, the source model strews its mistakes over them. A model that
    gathers those up, and so follows the target's clusters better, has not collapsed.
    """
    spread, possible = effective_classes(counts), min(len(classes), int(counts.sum()))
    has_shrunk = spread < 0.6 * effective_classes(before) and not clusters_better
    if has_shrunk or spread < 1.2 < possible:
        share, name = counts.max() / counts.sum(), classes[int(counts.argmax())]
        yield Finding("collapsed", spread=spread, classes=len(classes), share=share, name=name)
    vanished = np.flatnonzero((counts < before / 10) & (before >= typical_size(before) / 2))
    if len(vanished):
        sizes = {classes[each]: (counts[each], before[each]) for each in vanished.tolist()}
        yield Finding("vanished", sizes=sizes, of_teachers=of_teachers)


def in_scores(own: Scores, baseline: Scores, blind: bool) -> Iterator[Finding]:
    """`blind` says that what judges the models sees this target badly."""
    agrees_less = own.cluster_agreement < baseline.cluster_agreement - NOTABLE_LOSS_OF_AGREEMENT
    if own.vetoed or (agrees_less and not follows_classes_better(own, baseline)):
        kind = "matches_source_less" if own.vetoed else "agrees_less"
        sign = Finding(kind, own=own, baseline=baseline)
        yield Finding("hurt", sign=sign, blind=blind, vetoed=own.vetoed)
