"""Measures a saved model's size and speed."""

from pathlib import Path
from time import perf_counter

import torch

from pcam.evaluation.cost import Cost
from pcam.model import load

_BATCH = 4
_TRIES = 5
_ENOUGH_SECONDS = 1.0


@torch.no_grad()
def measure_cost(folder: Path) -> Cost:
    """The fastest of a few small batches, after one image has warmed the model up."""
    model, seconds = load(folder), list[float]()
    images = torch.rand(_BATCH, 3, model.input_size, model.input_size)
    model(images[:1])
    while len(seconds) < _TRIES and sum(seconds) < _ENOUGH_SECONDS:
        start = perf_counter()
        model(images)
        seconds.append(perf_counter() - start)
    size = (folder / "model.safetensors").stat().st_size
    return Cost(size / 1e6, 1e3 * min(seconds) / _BATCH)
