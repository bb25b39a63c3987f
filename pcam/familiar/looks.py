"""A few plain measures of an image's look, which no network has learnt to ignore."""

import torch
from torch import Tensor
from torch.nn import functional as F

CHANGES = (
    ("darker", "brighter"),
    ("lower in contrast", "higher in contrast"),
    ("less colourful", "more colourful"),
    ("greener", "redder"),
    ("yellower", "bluer"),
    ("blurrier", "sharper or noisier"),
    ("poorer in detail", "richer in detail"),
)
"""For each measure, what images are whose values are lower, and higher."""


def looks_of(pixels: Tensor) -> Tensor:
    """From (B, 3, S, S) pixels between 0 and 1 to a column for each of `CHANGES`."""
    grey, (red, green, blue) = pixels.mean(dim=1, keepdim=True), pixels.mean(dim=(2, 3)).T
    fine, middle, coarse = (_edges(F.avg_pool2d(grey, side, ceil_mode=True)) for side in (1, 2, 8))
    measures = [
        grey.mean(dim=(1, 2, 3)),
        grey.std(dim=(1, 2, 3), correction=0),
        (pixels - grey).abs().mean(dim=(1, 2, 3)),
        red - green,
        blue - (red + green) / 2,
        fine - middle,
        middle - coarse,
    ]
    # Rounded as a card stores them, so that equal values, as of grey images, stay equal.
    return torch.stack(measures, dim=1).round(decimals=4).half().float()


def _edges(grey: Tensor) -> Tensor:
    """The logarithm of the mean squared difference from the surrounding pixels."""
    around = F.avg_pool2d(grey, 3, stride=1, padding=1, count_include_pad=False)
    return ((grey - around).square().mean(dim=(1, 2, 3)) + 1e-7).log()
