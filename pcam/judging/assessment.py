"""A model's scores on labelled images, by the classes' names, for `pcam evaluate`."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from pcam.judging.scoring import Scores
from pcam.unknown import UNKNOWN


class LeftOut(BaseModel):
    unlabelled: int = 0
    trained_on: int = 0
    source_copies: int = 0
    unreadable: int = 0


class Confusion(BaseModel):
    label: str
    answer: str
    images: int


class Band(BaseModel):
    """The images within one tenth of the scale of confidence."""

    confidence: float
    accuracy: float
    images: int


class Assessment(BaseModel):
    """Percentages. The first five fields are over the images of the model's classes."""

    images: int
    accuracy: float
    accuracy_low: float
    accuracy_high: float
    mean_class_accuracy: float
    foreign_images: int
    foreign_labels: dict[str, int]
    can_answer_unknown: bool
    accuracy_of_all: float
    foreign_rejected: float | None
    h_score: float | None
    calibration_error: float | None
    reliability: list[Band]
    confusions: list[Confusion]
    """Every kind of mistake, the commonest first."""
    left_out: LeftOut

    @classmethod
    def of(
        cls,
        scores: Scores,
        labels: Sequence[str],
        truth: np.ndarray,
        probabilities: np.ndarray,
        classes: Sequence[str],
        left_out: LeftOut,
    ) -> Self:
        """`labels` has the names that `truth` has the numbers of."""
        names, foreign = [*classes, UNKNOWN], scores.foreign
        rows = list(zip(labels, truth.tolist(), probabilities.argmax(axis=1).tolist(), strict=True))
        mistakes = Counter(
            (label if true == len(classes) else names[true], names[answer])
            for label, true, answer in rows
            if true != answer
        )
        return cls(
            **scores.model_dump(include={*cls.model_fields} - {"reliability"}),
            foreign_images=foreign.images if foreign else 0,
            foreign_labels=Counter(label for label, true, _ in rows if true == len(classes)),
            can_answer_unknown=probabilities.shape[1] > len(classes),
            accuracy_of_all=foreign.accuracy_of_all if foreign else scores.accuracy,
            foreign_rejected=foreign.rejected if foreign else None,
            h_score=foreign.h_score if foreign else None,
            reliability=[
                Band(confidence=c, accuracy=a, images=n) for c, a, n in scores.reliability
            ],
            confusions=[
                Confusion(label=label, answer=answer, images=n)
                for (label, answer), n in sorted(mistakes.items(), key=lambda e: (-e[1], e[0]))
            ],
            left_out=left_out,
        )
