"""Pseudo-labels for the target by weighted k-means (PCaM, Eq. 4)."""

import torch
from torch import Tensor
from torch.nn import functional as F


def nearest_centre(features: Tensor, weights: Tensor) -> Tensor:
    """Each row's nearest class centre by cosine. `weights` is (images, classes).

    A class of no weight has no centre, and gets no image.
    """
    centres = F.normalize(weights.T @ features, dim=1)
    similarity = features @ centres.T
    return similarity.masked_fill(weights.sum(dim=0) == 0, -torch.inf).argmax(dim=1)


def kmeans_labels(features: Tensor, probabilities: Tensor) -> Tensor:
    """Centres weighted by the classifier's probabilities, then one round with hard labels."""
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
