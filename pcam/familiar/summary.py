"""A model's summary of its target, against which later images are tested."""

import torch
from pydantic import NonNegativeInt
from torch import Tensor

from pcam.familiar.classes import KnownClasses
from pcam.familiar.packed_array import PackedArray
from pcam.settings import Settings

_FOLDS = 5


class TargetSummary(Settings):
    classes: KnownClasses
    distances: PackedArray
    """Of target images that the model has not trained on."""
    residual: PackedArray
    """Their mean."""
    counts: list[NonNegativeInt]
    """Of the whole target's answers, by class."""
    looks: PackedArray
    """Of a sample of the target."""
    looks_answers: list[NonNegativeInt]


def left_out(
    source: tuple[Tensor, Tensor], target: tuple[Tensor, Tensor], fitted: Tensor, rows: Tensor
) -> tuple[Tensor, Tensor]:
    """The residuals and distances of the target's `rows`, each from a fit that has not seen it.

    A fit takes the target's rows that are among `fitted`.
    """
    features, labels = target
    residuals, distances = torch.empty_like(features[rows]), torch.empty(len(rows))
    for places in torch.arange(len(rows)).tensor_split(min(_FOLDS, len(rows))):
        others = fitted[~torch.isin(fitted, rows[places])]
        known = KnownClasses.fit(source, (features[others], labels[others]))
        residuals[places] = known.residuals(features[rows[places]])
        distances[places] = known.whitened(residuals[places]).norm(dim=1)
    return residuals, distances
