"""Attention rollout: how much attention each patch receives, summed over layers (PCaM, Eq. 5).

Maps are (B, N), in float32.
"""

import math
from collections.abc import Iterable
from typing import Literal, cast

import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor

from pcam.networks import blocks, by_image

Form = Literal["contrast", "variance"]


def attention_received(query: Tensor, key: Tensor, prefix: int) -> Tensor:
    """The softmax of each query over the patch keys, averaged over heads, summed over queries."""
    weights = blocks.attention_logits(query, key[:, :, prefix:]).float().softmax(dim=-1)
    return weights.sum(dim=2).mean(dim=1)


def patch_attention_received(query: Tensor, key: Tensor, prefix: int) -> Tensor:
    """The same, from the patches among all the tokens' queries."""
    if by_image.is_faster(query):
        return by_image.PatchAttentionReceived.apply(query, key, prefix)
    return attention_received(query[:, :, prefix:], key, prefix)


def likeness_received(asking: Tensor, asked: Tensor) -> Tensor:
    """Eq. 5 as printed, on (B, N, D) patch tokens themselves, with no projection and no heads."""
    return attention_received(asking[:, None], asked[:, None], prefix=0)


def rollouts(
    vit: VisionTransformer,
    images: Tensor,
    partners: Tensor | None,
    layers: int | None = None,
    of_tokens: bool = False,
) -> Tensor:
    """The rollouts on `images` over the last `layers`, from one pass that keeps no layer's map.

    The first is their class token's. With `partners`, a second is from those images' patches,
    and `of_tokens` makes that one `likeness_received`.
    """
    count = images.shape[0]  # len() would fix the batch size of an exported model
    prefix = vit.num_prefix_tokens
    tokens = blocks.embed(vit, images if partners is None else torch.cat([images, partners]))
    totals: Tensor | int = 0
    count_down = range(len(vit.blocks), 0, -1)
    for remaining, block in zip(count_down, cast(Iterable[Block], vit.blocks), strict=True):
        query, key, value, gate = blocks.project(block, tokens)
        if layers is None or remaining <= layers:
            maps = [attention_received(query[:count, :, :1], key[:count], prefix)]
            if partners is not None and of_tokens:
                maps.append(likeness_received(tokens[count:, prefix:], tokens[:count, prefix:]))
            elif partners is not None:
                maps.append(attention_received(query[count:, :, prefix:], key[:count], prefix))
            totals = totals + torch.stack(maps)
        if remaining > 1:
            tokens = blocks.complete(block, tokens, blocks.attend(block, query, key, value), gate)
    assert isinstance(totals, Tensor)
    return totals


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
