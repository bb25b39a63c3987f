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
_AT_ONCE = 4  # images, which stay in the CPU's cache


def looks_of(pixels: Tensor) -> Tensor:
    """From (B, 3, S, S) pixels between 0 and 1 to a column for each of `CHANGES`."""
    if len(pixels) > _AT_ONCE:
        return torch.cat([*map(looks_of, pixels.split(_AT_ONCE))])
    grey, (red, green, blue) = pixels.mean(dim=1, keepdim=True), pixels.mean(dim=(2, 3)).T
    smaller = (F.avg_pool2d(grey, side, ceil_mode=True) for side in (2, 8))
    fine, middle, coarse = map(_edges, (grey, *smaller))
    measures = [
        grey.mean(dim=(1, 2, 3)),
        (grey - grey.mean(dim=(1, 2, 3), keepdim=True)).square_().mean(dim=(1, 2, 3)).sqrt(),
        (pixels - grey).abs_().mean(dim=(1, 2, 3)),
        red - green,
        blue - (red + green) / 2,
        fine - middle,
        middle - coarse,
    ]
    # Rounded as a card stores them, so that equal values, as of grey images, stay equal.
    return torch.stack(measures, dim=1).round(decimals=4).half().float()


def _edges(grey: Tensor) -> Tensor:
    """The logarithm of the mean squared difference from the surrounding pixels."""
    around = _sums_of_nine(grey) / _sums_of_nine(torch.ones_like(grey[:1]))
    return ((grey - around).square().mean(dim=(1, 2, 3)) + 1e-7).log()


def _sums_of_nine(grey: Tensor) -> Tensor:
    """Several times as fast as pooling."""
    padded = F.pad(grey, (1, 1, 1, 1))
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]
