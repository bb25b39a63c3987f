"""Gathering what the report shows of a trained model."""

import numpy as np
import torch
from torch import Tensor

from pcam.data.batches import RoundData, Task, sample
from pcam.data.loading import Loader
from pcam.explanations import Explanations
from pcam.methods.base import Method

_IMAGES_EXPLAINED = 6
SOURCE_SAMPLE = 160
_PAIRS_SHOWN = 4


def explain(method: Method, task: Task, last_round: RoundData, loader: Loader) -> Explanations:
    assert task.target is not None
    explained = sample(torch.arange(len(task.target)), _IMAGES_EXPLAINED)
    sampled = sample(torch.arange(len(task.source)), SOURCE_SAMPLE)
    views = loader.views(task.source, scale=method.input_scale, rows=sampled)
    pairs = None if last_round.target_boxes is None else last_round.pairs
    return Explanations(
        explained_rows=explained.numpy(),
        source_rows=sampled.numpy(),
        source_features=loader.scan(method.infer, views)[0].numpy(),
        source_boxes=_array(last_round.source_boxes),
        target_boxes=_array(last_round.target_boxes),
        cropped_pairs=None if pairs is None else sample(pairs, _PAIRS_SHOWN).numpy(),
        figures=method.explain(task.target, explained, loader),
    )


def _array(tensor: Tensor | None) -> np.ndarray | None:
    return None if tensor is None else tensor.numpy()
