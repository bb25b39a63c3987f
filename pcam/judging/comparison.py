"""A paired test of two models on the same labelled images."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from pcam.judging.metrics import Z_95
from pcam.judging.scoring import UNLABELLED, true_numbers
from pcam.judging.seen_images import SeenImages


class Answered(NamedTuple):
    """What one model says of images."""

    classes: Sequence[str]
    seen: SeenImages
    answers: Mapping[str, int]
    """By each image's hash. The number after the last class stands for unknown."""


class Comparison(BaseModel):
    """Percentages. The difference is the new model's less the old one's, with a 95% interval."""

    images: int
    old_accuracy: float
    new_accuracy: float
    difference: float
    low: float
    high: float
    only_old_right: int
    only_new_right: int
    worse: bool
    better: bool


def compare_answers(
    old: Answered,
    new: Answered,
    labels: Mapping[str, str | None],
    mapping: Mapping[str, str] | None = None,
) -> Comparison | None:
    """`labels` go by hash. None if no labelled image is of a class, and unseen by both models."""
    models = (old, new)
    truths = np.stack([true_numbers([*labels.values()], m.classes, mapping or {}) for m in models])
    answers = np.array([[m.answers.get(each, UNLABELLED) for each in labels] for m in models], int)
    unknown = np.array([[len(each.classes)] for each in models])
    unseen = np.array([each not in old.seen and each not in new.seen for each in labels], bool)
    usable = unseen & (answers != UNLABELLED).all(axis=0) & (truths != UNLABELLED).any(axis=0)
    is_own = (truths != UNLABELLED) & (truths < unknown)
    known = is_own.any(axis=0)
    if not (usable & known).any():
        return None
    # A class that only one model has is a mistake for the other, even if that says unknown.
    right = np.where(known, is_own & (answers == truths), answers == unknown)
    # Else a model would lose by the known images that it rejects, and gain nothing by the others.
    foreign_counts = (answers == unknown)[:, usable].any()
    return paired(*right[:, usable & (known | foreign_counts)])


def paired(old: np.ndarray, new: np.ndarray) -> Comparison:
    """From whether each is right, by Bonett and Price's (2012) interval, which suits few images."""
    count, lost, won = len(old), int((old & ~new).sum()), int((new & ~old).sum())
    centre, discordant = (won - lost) / (count + 2), (won + lost + 2) / (count + 2)
    half = Z_95 * math.sqrt((discordant - centre**2) / (count + 2))
    return Comparison(
        images=count,
        old_accuracy=100 * old.mean(),
        new_accuracy=100 * new.mean(),
        difference=100 * (won - lost) / count,
        low=100 * max(-1, centre - half),
        high=100 * min(1, centre + half),
        only_old_right=lost,
        only_new_right=won,
        worse=centre + half < 0,
        better=centre - half > 0,
    )
