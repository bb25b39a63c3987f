"""The progressively focused loss (PCaM, Eq. 10), on rollouts scaled to sum to 1."""

import math
from typing import Literal

import torch
from torch import Tensor

Form = Literal["contrast", "variance"]


def focus_loss(layer_maps: list[Tensor], form: Form) -> Tensor:
    """Summed over each layer's rollout so far, and averaged over images. Maps are (B, N).

    `contrast` is the paper's: minus the squared difference from the centre's value, over the
    distance to the centre of mass, which counts as at least one patch. `variance` is the
    rollout's spread about that centre, with the image's side as the unit.
    """
    rollouts = torch.stack(layer_maps).cumsum(dim=0)
    mass = rollouts / rollouts.sum(dim=-1, keepdim=True)
    side = math.isqrt(mass.shape[-1])
    steps = torch.arange(side, device=mass.device, dtype=mass.dtype)
    places = torch.cartesian_prod(steps, steps).reshape(-1, 2)
    centres = (mass[..., None] * places).sum(dim=-2)
    squared_distance = (places - centres[..., None, :]).square().sum(dim=-1)
    if form == "variance":
        terms = mass * squared_distance / side**2
    else:
        row, column = centres.floor().long().clamp(0, side - 1).unbind(dim=-1)
        at_centre = mass.gather(-1, (row * side + column)[..., None])
        terms = -(mass - at_centre).square() * squared_distance.clamp(min=1).rsqrt()
    return terms.sum(dim=(0, 2)).mean()
