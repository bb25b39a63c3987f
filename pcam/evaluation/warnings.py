"""Signs, in a model's predictions alone, that adaptation has gone wrong."""

from collections.abc import Iterator, Sequence

import numpy as np

from pcam.evaluation.label_free import effective_classes

_NAMES_SHOWN = 10


def share_warnings(counts: np.ndarray, before: np.ndarray, classes: Sequence[str]) -> Iterator[str]:
    """`counts` are a model's predictions of each class, and `before` the source model's."""
    spread, possible = effective_classes(counts), min(len(classes), int(counts.sum()))
    if spread < max(0.6 * effective_classes(before), 0.35 * possible) or (spread < 1.2 < possible):
        largest = int(counts.argmax())
        yield (
            f"Predictions have collapsed onto few classes: about {spread:.0f} of {len(classes)}, "
            f"with {counts[largest] / counts.sum():.0%} of the images called '{classes[largest]}'. "
            "Distrust this model, unless the target is really so uneven."
        )
    vanished = np.flatnonzero((counts == 0) | (counts < before / 10))
    if len(vanished):
        names = ", ".join(
            f"'{classes[c]}' ({counts[c]} images, the source model {before[c]})"
            for c in vanished[:_NAMES_SHOWN]
        )
        more = len(vanished) - _NAMES_SHOWN
        yield (
            f"{'A class has' if len(vanished) == 1 else 'Classes have'} vanished from the "
            f"predictions: {names}{f' and {more} more' if more > 0 else ''}. That is right only "
            "if the target has no such images."
        )
