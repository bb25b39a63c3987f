"""The changes that make a view strong: other colours, blur, noise and a blanked square.

They act on whole batches, after the view has been cut out.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam.data.views import Augmentation

DISTORTIONS = ("restyle", "recolour", "invert", "blur", "noise", "erase")
"""Their keys in `Augmentation`, in the order in which they act."""
_PARTS = [len(DISTORTIONS), 1, 9, 1, 2]
CHANCES = sum(_PARTS)
"""How many random numbers a view takes."""

_MIXING, _NOISE, _ERASED_SIDE = 0.35, 0.05, 0.28
_BLUR = (0.006, 0.015)
"""The least and the largest deviation, as shares of the side."""


def distorts(augmentation: Augmentation) -> bool:
    return any(getattr(augmentation, key) for key in DISTORTIONS)


def styles_of(images: Tensor) -> Tensor:
    """(B, 2, 3): each channel's deviation, and its mean."""
    return torch.stack(torch.std_mean(images, dim=(2, 3)), dim=1)


def distort(views: Tensor, chances: Tensor, styles: Tensor, augmentation: Augmentation) -> Tensor:
    """`views` and the (B, CHANCES) `chances` run from 0 to 1. Restyling draws on `styles`."""
    whether, style, mixing, width, place = chances.split(_PARTS, dim=1)
    changes = {
        "restyle": lambda x: _restyled(x, styles[(style[:, 0] * (len(styles) - 0.001)).long()]),
        "recolour": lambda x: x + torch.einsum("bij,bjhw->bihw", _mixers(mixing), x),
        "invert": lambda x: 1 - x,
        "blur": lambda x: _blurred(x, _BLUR[0] + width * (_BLUR[1] - _BLUR[0])),
        "noise": lambda x: x + _NOISE * _grain(x, place),
        "erase": lambda x: _erased(x, place),
    }
    for key, chance in zip(DISTORTIONS, whether.T[:, :, None, None, None], strict=True):
        if share := getattr(augmentation, key):
            views = torch.where(chance < share, changes[key](views).clamp(0, 1), views)
    return views


def _restyled(views: Tensor, styles: Tensor) -> Tensor:
    (spread, mean), (new_spread, new_mean) = (
        each[..., None, None].unbind(dim=1) for each in (styles_of(views), styles)
    )
    return (views - mean) * (new_spread / (spread + 1e-3)) + new_mean


def _mixers(chances: Tensor) -> Tensor:
    return _MIXING * (2 * chances.view(-1, 3, 3) - 1)


def _places(views: Tensor) -> Tensor:
    """Of the pixels' centres along a side, from 0 to 1."""
    return torch.arange(0.5, views.shape[-1], device=views.device) / views.shape[-1]


def _blurred(views: Tensor, deviations: Tensor) -> Tensor:
    apart = (_places(views)[:, None] - _places(views)) / deviations[:, :, None, None]
    # Without the floor, the weights' tails are subnormal numbers, on which a CPU is very slow.
    weights = F.normalize((-apart.square() / 2).clamp(min=-30).exp(), p=1, dim=-1)
    return weights @ views @ weights.mT


def _grain(views: Tensor, seeds: Tensor) -> Tensor:
    """Even noise of deviation 1. It is a hash, so that a view does not depend on its batch."""
    pixels = torch.arange(views[0].numel(), device=views.device)
    mixed = pixels + (seeds[:, :1] * 2**24).long()
    for _ in range(2):
        mixed = (mixed ^ (mixed >> 15)) * 0x2C1B3C6D & 0x7FFFFFFF
    return (mixed / 2**31 - 0.5).view(views.shape) * 12**0.5


def _erased(views: Tensor, places: Tensor) -> Tensor:
    within = _places(views) - places[:, :, None] * (1 - _ERASED_SIDE)
    across, down = ((within >= 0) & (within < _ERASED_SIDE)).unbind(dim=1)
    return views.masked_fill(across[:, None, None] & down[:, None, :, None], 0.5)
