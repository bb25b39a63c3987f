"""A model's scores on labelled images, by the classes' names, as `pcam evaluate` prints them."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from pcam.catalog.messages import bullets
from pcam.evaluation.scoring import Scores
from pcam.unknown import UNKNOWN, means_unknown

_CONFUSIONS_SHOWN = 10


class LeftOut(BaseModel):
    unlabelled: int = 0
    trained_on: int = 0
    source_copies: int = 0
    unreadable: int = 0

    def sentences(self) -> list[str]:
        reasons = {
            "without a label": self.unlabelled,
            "whose labels the model was trained on": self.trained_on,
            "that the source has too": self.source_copies,
            "that cannot be read": self.unreadable,
        }
        return [f"Left out: {_images(n)} {reason}." for reason, n in reasons.items() if n]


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

    def text(self) -> str:
        scope = " of the model's classes" * bool(self.foreign_images)
        accuracy = [
            f"Accuracy: {self.accuracy:.1f}% on {_images(self.images)}{scope} "
            f"(95% interval: {self.accuracy_low:.1f} to {self.accuracy_high:.1f})",
            f"Class mean: {self.mean_class_accuracy:.1f}%",
            *self.left_out.sentences(),
        ]
        if self.left_out.unlabelled:
            accuracy.append("These figures hold for all only if the labelled are a random sample.")
        parts = (accuracy, self._foreign(), self._confusions(), self._calibration())
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def _foreign(self) -> list[str]:
        if not self.foreign_images:
            return []
        lines = [
            f"Accuracy on all {self.images + self.foreign_images:,}, with the "
            f"{self.foreign_images:,} of no class: {self.accuracy_of_all:.1f}%",
            f"Of no class, and answered {UNKNOWN}: {self.foreign_rejected:.1f}%",
            f"H-score: {self.h_score:.1f}",
        ]
        if not self.can_answer_unknown:
            lines.append(f"This model cannot answer {UNKNOWN}. `pcam run --unknown` trains one.")
        # A misspelt class shows here.
        if not all(map(means_unknown, self.foreign_labels)):
            counts = [f"{name}: {n:,}" for name, n in Counter(self.foreign_labels).most_common()]
            lines += ["Labels that are no class of the model's:", bullets(counts, 10)]
        return lines

    def _confusions(self) -> list[str]:
        lines = [
            f"{each.label} taken for {each.answer}: {each.images:,}" for each in self.confusions
        ]
        return ["Commonest confusions:", bullets(lines, _CONFUSIONS_SHOWN)] if lines else []

    def _calibration(self) -> list[str]:
        # Such a model's confidence on the foreign images is not in the figure.
        partial = self.foreign_images and not self.can_answer_unknown
        scope = ", on the images of the model's classes" if partial else ""
        return [
            f"Calibration error: {self.calibration_error:.1f} points{scope}",
            "  confidence  accuracy  images",
            *(f"  {b.confidence:9.1f}% {b.accuracy:8.1f}% {b.images:7,}" for b in self.reliability),
        ]


def _images(count: int) -> str:
    return f"{count:,} image{'s' * (count != 1)}"
