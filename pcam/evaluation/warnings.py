"""Signs, in predictions alone, that adaptation has gone wrong or that the target is amiss."""

from collections.abc import Iterator, Sequence

import numpy as np

from pcam.evaluation.label_free import effective_classes, typical_size

_NAMES_SHOWN = 10


def share_warnings(
    counts: np.ndarray,
    before: np.ndarray,
    classes: Sequence[str],
    other: str = "the source model",
    clusters_better: bool = False,
) -> Iterator[str]:
    """`counts` are a model's predictions of each class, and `before` those of `other`.

    Where the target lacks classes, the source model strews its mistakes over them. A model that
    gathers those up, and so follows the target's clusters better, has not collapsed.
    """
    spread, possible = effective_classes(counts), min(len(classes), int(counts.sum()))
    if (spread < 0.6 * effective_classes(before) and not clusters_better) or (
        spread < 1.2 < possible
    ):
        largest = int(counts.argmax())
        yield (
            f"Predictions have collapsed onto few classes: about {spread:.0f} of {len(classes)}, "
            f"with {counts[largest] / counts.sum():.0%} of the images called '{classes[largest]}'. "
            "Distrust this model, unless the target is really so uneven."
        )
    vanished = np.flatnonzero((counts < before / 10) & (before >= typical_size(before) / 2))
    if len(vanished):
        names = ", ".join(
            f"'{classes[c]}' ({counts[c]} images, {other} {before[c]})"
            for c in vanished[:_NAMES_SHOWN]
        )
        more = len(vanished) - _NAMES_SHOWN
        yield (
            f"{'A class has' if len(vanished) == 1 else 'Classes have'} vanished from the "
            f"predictions: {names}{f' and {more} more' if more > 0 else ''}. That is right only "
            "if the target has no such images."
        )


def foreign_warning(suspects: np.ndarray, option: str) -> str:
    return (
        f"{suspects.sum()} of the target's {len(suspects)} images ({suspects.mean():.0%}) seem to "
        f"be of no source class, and each is given one all the same. Run again with {option}, so "
        "that they are kept out of training and answered as (unknown)."
    )
