"""Which labels look wrong: those that a regression on all the other images contradicts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam.labelling.propagation import centred

_PENALTY, _LEAST_LEAD = 0.3, 0.1
_LEAST_OF_A_CLASS = 4
"""A smaller class has too few others to bear an image out."""


class WrongLabels(NamedTuple):
    """The likeliest first."""

    rows: Tensor
    scores: Tensor
    """(rows, classes), of which the highest is the guess."""


def wrong_labels(views: Sequence[Tensor], labels: Tensor) -> WrongLabels:
    """`views` are one or more encoders' features of the images."""
    scores = left_out_scores(torch.cat([*map(centred, views)], dim=1) / len(views) ** 0.5, labels)
    lead = scores.amax(dim=1) - scores.gather(1, labels[:, None])[:, 0]
    judged = torch.bincount(labels)[labels] >= _LEAST_OF_A_CLASS
    rows = lead.argsort(descending=True, stable=True)
    rows = rows[((lead > _LEAST_LEAD) & judged)[rows]]
    return WrongLabels(rows, scores[rows])


def left_out_scores(features: Tensor, labels: Tensor) -> Tensor:
    """Each image's scores by a ridge regression on all the others, from a single fit."""
    features, wanted = F.pad(features, (0, 1), value=1.0), F.one_hot(labels).float()
    moments = (features.T @ features).double() + _PENALTY * torch.eye(features.shape[1])
    solved = features @ torch.linalg.inv(moments).float()
    leverage = torch.linalg.vecdot(solved, features)[:, None]
    return (solved @ (features.T @ wanted) - leverage * wanted) / (1 - leverage)
