"""A finished model's summary of its target, and its limit for images far from every class."""

from dataclasses import replace

import torch
from torch import Tensor

from pcam.data.batches import sample
from pcam.data.image_table import ImageTable
from pcam.data.loading import Loader
from pcam.familiar.classes import KnownClasses
from pcam.familiar.drift import LEAST_IMAGES
from pcam.familiar.looks import looks_of
from pcam.familiar.packed_array import PackedArray
from pcam.familiar.summary import TargetSummary, left_out
from pcam.methods.base import Inference

_MOST_FITTED, _MOST_COMPARED, _LOOKS_KEPT = 2000, 1000, 400


def summarise(
    table: ImageTable,
    source: tuple[Tensor, Tensor],
    target: Inference,
    known: Tensor,
    unseen: Tensor,
    loader: Loader,
    scale: int,
) -> tuple[TargetSummary, Tensor] | None:
    """With the distances of the unseen images that are known. None for too small a target.

    `source` is features and labels. `known` and `unseen` mark the target images that seem to be of
    a class, and that stand for new ones. `scale` is the method's `input_scale`.
    """
    distinct = table.distinct_target
    if len(distinct) < LEAST_IMAGES:
        return None
    answers, features = target.logits.argmax(dim=1), target.features.float()
    fitted = sample(distinct[known[distinct]], _MOST_FITTED)
    compared = sample(distinct[unseen[distinct]], _MOST_COMPARED)
    residuals, distances = left_out(source, (features, answers), fitted, compared)
    shown = sample(torch.arange(len(answers)), _LOOKS_KEPT)
    plain = loader.preprocessing.model_copy(update={"mean": (0, 0, 0), "std": (1, 1, 1)})
    views = loader.views(table.target, scale=scale, rows=shown)
    (looks,) = replace(loader, preprocessing=plain).scan(lambda each: [looks_of(each)], views)
    summary = TargetSummary(
        classes=KnownClasses.fit(source, (features[fitted], answers[fitted])),
        distances=PackedArray.of(distances),
        residual=PackedArray.of(residuals.mean(dim=0)),
        counts=answers.bincount(minlength=len(table.classes)).tolist(),
        looks=PackedArray.of(looks),
        looks_answers=answers[shown].tolist(),
    )
    return summary, distances[known[compared]]
