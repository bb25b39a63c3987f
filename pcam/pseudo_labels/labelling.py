"""The choice of how the target gets its pseudo-labels."""

from typing import Literal, Self

import torch
from pydantic import NonNegativeFloat, model_validator
from torch import Tensor

from pcam.data.batches import Lesson
from pcam.data.hints import Hints, Rows, hinted_labels
from pcam.pseudo_labels.kmeans import corrupt, kmeans_labels
from pcam.pseudo_labels.propagation import balanced, centred, propagated_labels
from pcam.settings import Fraction, Settings


class LabelSettings(Settings):
    with_teachers: bool = False
    """Where there are teachers, use their features and beliefs in place of the model's."""
    labels: Literal["kmeans", "propagation"] = "kmeans"
    with_pretrained: bool = False
    """Join the pretrained backbone's features to the model's, which the source has narrowed."""
    prior_weight: NonNegativeFloat = 1.25
    """For propagation: how much the classes' estimated shares count."""
    equal_classes: bool = False
    """For propagation, where the target's classes are known to be of about one size."""
    label_noise: Fraction = 0.0
    """Share of pseudo-labels made wrong on purpose, to study robustness."""

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        if self.equal_classes and self.labels != "propagation":
            raise ValueError("equal_classes needs `labels: propagation`.")
        return self


def taught_labels(lesson: Lesson, settings: LabelSettings, hints: Hints | None = None) -> Tensor:
    """The teachers' logits hold their anchored propagation already, so it is not repeated."""

    def guess(rows: Rows) -> Tensor:
        beliefs = lesson.logits[rows].softmax(dim=1)
        if settings.labels == "kmeans":
            labels = kmeans_labels(lesson.target[rows], beliefs)
        else:
            labels = (balanced(beliefs) if settings.equal_classes else beliefs).argmax(dim=1)
        return corrupt(labels, settings.label_noise, beliefs.shape[1])

    return hinted_labels(hints, guess)


def pseudo_label(
    features: Tensor,
    probabilities: Tensor,
    settings: LabelSettings,
    pretrained: Tensor | None,
    hints: Hints | None = None,
) -> Tensor:
    def guess(rows: Rows) -> Tensor:
        seen, beliefs = features[rows], probabilities[rows]
        if settings.with_pretrained and pretrained is not None:
            seen = torch.cat([centred(seen), centred(pretrained[rows])], dim=1)
        if settings.labels == "kmeans":
            labels = kmeans_labels(seen, beliefs)
        else:
            labels = propagated_labels(seen, beliefs, settings.prior_weight, settings.equal_classes)
        return corrupt(labels, settings.label_noise, beliefs.shape[1])

    return hinted_labels(hints, guess)
