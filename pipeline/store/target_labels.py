"""A target's true labels, for scoring and showing results. Nothing that trains imports this."""

from collections.abc import Mapping, Sequence

import numpy as np

from pcam.catalog import join_classes


def class_numbers(
    names: Sequence[str | None], classes: Sequence[str], mapping: Mapping[str, str]
) -> np.ndarray:
    """Each image's place among the source's `classes`, or -1."""
    join = join_classes(classes, sorted({name for name in names if name is not None}), mapping)
    return np.array([join.index.get(name or "", -1) for name in names])
