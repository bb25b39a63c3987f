"""Augmentation of whole batches, on the device that trains.

The host decodes each image to a canvas: a square that holds all that its views can show, at the
detail of the closest one. The canvas does not change from step to step, so it can be kept.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2.functional import rgb_to_grayscale

from pcam.data.views import WHOLE, Augmentation

CHANCES = 10
"""How many random numbers a view takes."""
_PARTS = [1, 2, 4, 5, 6, 9]
_LARGEST_CANVAS = 4


class Effects(NamedTuple):
    """What is done to each canvas, with a row for each."""

    windows: Tensor
    """The box to show, in fractions of the canvas. Its left and right are swapped to mirror it."""
    angles: Tensor
    colours: Tensor
    """Factors of brightness, contrast and saturation. The last is 0 for a grey view."""


def canvas_side(size: int, augmentation: Augmentation, cropped: bool) -> int:
    """`cropped` says that the boxes may have surroundings."""
    closest = augmentation.zoom[1] * math.sqrt(augmentation.stretch)
    extent = 1 + 2 * _overreach(augmentation) * cropped
    return max(1, round(size * min(closest * extent, _LARGEST_CANVAS)))


def canvas_boxes(boxes: np.ndarray, augmentation: Augmentation) -> np.ndarray:
    margins = (boxes[:, 2:] - boxes[:, :2]) * _overreach(augmentation)
    return (boxes + np.hstack([-margins, margins])).clip(0, 1)


def _overreach(augmentation: Augmentation) -> float:
    """How far a view can pass the edge of its box, as a share of the box's side."""
    return max(0.0, math.sqrt(augmentation.stretch) / augmentation.zoom[0] - 1)


def draw_effects(boxes: np.ndarray, augmentation: Augmentation, chances: np.ndarray) -> Effects:
    """For views of `boxes`. `chances` are (B, CHANCES), and uniform from 0 to 1."""
    zoom, stretch, place, angle, flip, colour, grey = np.hsplit(chances, _PARTS)
    least, most = augmentation.zoom
    spans = boxes[:, 2:] - boxes[:, :2]
    stretches = augmentation.stretch ** ((stretch - 0.5) * [1, -1])
    sides = spans / (least + (most - least) * zoom) * stretches
    corners = boxes[:, :2] + (spans - sides) * (0.5 + augmentation.shift * (place - 0.5))
    start, end = np.hsplit(canvas_boxes(boxes, augmentation), 2)
    windows = np.hstack([corners - start, corners + sides - start]) / np.tile(end - start, 2)
    windows = np.where(augmentation.flip & (flip < 0.5), windows[:, [2, 1, 0, 3]], windows)
    colours = 1 + augmentation.colour * (2 * colour - 1)
    colours[:, 2:] *= grey >= augmentation.greyscale
    angles = math.radians(augmentation.rotate) * (2 * angle[:, 0] - 1)
    return Effects(*(torch.from_numpy(each).float() for each in (windows, angles, colours)))


def strongest_effects(
    augmentation: Augmentation, randoms: Sequence[np.random.Generator]
) -> Effects:
    """For whole images, each with its own generator. Only the direction is left to chance."""
    chances = np.stack([each.random(CHANCES) for each in randoms])
    zoom, stretch, _, angle, flip, colour, _ = np.hsplit(chances, _PARTS)
    for each in (stretch, angle, colour):
        each[:] = each.round()
    flip[:], (least, most) = 0, augmentation.zoom
    zoom[:] = zoom.round() if least < 1 < most else most > 1
    return draw_effects(np.tile(WHOLE, (len(chances), 1)), augmentation, chances)


def augment(canvases: Tensor, effects: Effects, size: int, augmentation: Augmentation) -> Tensor:
    """From (B, 3, C, C) to (B, 3, `size`, `size`), both from 0 to 1."""
    black = augmentation.fill == "black"
    across, down = _resampling(effects.windows, canvases.shape[-1], size, black).unbind(dim=1)
    views = (down[:, None] @ canvases @ across[:, None].mT).clamp(0, 1)
    if augmentation.rotate:
        views = _rotated(views, effects.angles, black)
    brightness, contrast, saturation = effects.colours.T[:, :, None, None, None]
    if augmentation.colour:
        views = (views * brightness).clamp(max=1)
        mean = rgb_to_grayscale(views).mean(dim=(2, 3), keepdim=True)
        views = torch.lerp(mean, views, contrast).clamp(0, 1)
    if augmentation.colour or augmentation.greyscale:
        views = torch.lerp(rgb_to_grayscale(views), views, saturation).clamp(0, 1)
    return views


def _resampling(windows: Tensor, side: int, size: int, black: bool) -> Tensor:
    """(B, 2, size, side): each canvas pixel's weight in each view pixel, across and down.

    The canvas has been filtered once already, so the filter is Catmull-Rom's, which blurs little.
    It widens with the step, against aliasing.
    """
    starts, ends = (side * windows[:, :, None, None]).chunk(2, dim=1)
    step = (ends - starts) / size
    centres = starts + step * torch.arange(0.5, size, device=windows.device)[:, None]
    pixels = torch.arange(0.5, side, device=windows.device)
    apart = ((pixels - centres.clamp(0, side)).abs() / step.abs().clamp(min=1)).clamp(max=2)
    near, far = (1.5 * apart - 2.5) * apart**2 + 1, -0.5 * (apart - 1) * (apart - 2) ** 2
    weights = torch.where(apart < 1, near, far)
    covered = (torch.minimum(centres, side - centres) / step.abs() + 0.5).clamp(0, 1)
    return weights * ((covered if black else 1) / weights.sum(dim=-1, keepdim=True))


def _rotated(views: Tensor, angles: Tensor, black: bool) -> Tensor:
    cosine, sine, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    turns = torch.stack([cosine, -sine, zero, sine, cosine, zero], dim=1).view(-1, 2, 3)
    grid = F.affine_grid(turns, list(views.shape), align_corners=False)
    return F.grid_sample(
        views, grid, padding_mode="zeros" if black else "border", align_corners=False
    )
