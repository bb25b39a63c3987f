"""From class probabilities to the labels that a method trains on."""

from typing import Literal, Self

import torch
from pydantic import NonNegativeFloat, model_validator
from torch import Tensor
from torch.nn import functional as F

from pcam.data.batches import LabelledFeatures
from pcam.data.image_table import ImageTable, Rows
from pcam.labelling.propagation import balanced, centred, propagated_labels
from pcam.settings import Fraction, Settings


class LabelSettings(Settings):
    with_teachers: bool = False
    """Where there are teachers, use their features and labels in place of the model's."""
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


def class_labels(seen: LabelledFeatures, table: ImageTable, settings: LabelSettings) -> Tensor:
    """A class to train on for each target image, or `FOREIGN`."""

    def guess(rows: Rows) -> Tensor:
        features, chances = seen.features[rows], seen.probabilities[rows]
        if settings.with_pretrained and seen.reference is not None:
            features = torch.cat([centred(features), centred(seen.reference[rows])], dim=1)
        if settings.labels == "kmeans":
            labels = kmeans_labels(features, chances)
        elif seen.propagated:
            labels = (balanced(chances) if settings.equal_classes else chances).argmax(dim=1)
        else:
            weight, equal = settings.prior_weight, settings.equal_classes
            labels = propagated_labels(features, chances, weight, equal)
        return corrupt(labels, settings.label_noise, chances.shape[1])

    return table.complete(guess)


def nearest_centre(features: Tensor, weights: Tensor) -> Tensor:
    """Each row's nearest class centre by cosine. `weights` is (images, classes).

    A class of no weight has no centre, and gets no image.
    """
    centres = F.normalize(weights.T @ features, dim=1)
    similarity = features @ centres.T
    return similarity.masked_fill(weights.sum(dim=0) == 0, -torch.inf).argmax(dim=1)


def kmeans_labels(features: Tensor, probabilities: Tensor) -> Tensor:
    """Centres weighted by the classifier's probabilities, then a hard round (PCaM, Eq. 4)."""
    classes = probabilities.shape[1]
    features = F.normalize(features, dim=1)
    predicted = torch.bincount(probabilities.argmax(dim=1), minlength=classes) > 0
    labels = nearest_centre(features, probabilities * predicted)
    return nearest_centre(features, torch.zeros_like(probabilities).scatter_(1, labels[:, None], 1))


def corrupt(labels: Tensor, share: float, classes: int) -> Tensor:
    """Move `share` of the labels to another class (PCaM, section 4.5), the same ones each time."""
    if not share or classes < 2:
        return labels
    random = torch.Generator().manual_seed(0)
    chosen = torch.randperm(len(labels), generator=random)[: round(share * len(labels))]
    shifts = torch.randint(1, classes, (len(chosen),), generator=random)
    return labels.index_put((chosen,), (labels[chosen] + shifts) % classes)
