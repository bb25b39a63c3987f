"""Attention rollout: how much attention each patch receives, summed over layers (PCaM, Eq. 5).

Maps are (B, N), in float32.
"""

from collections.abc import Iterable
from typing import cast

import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor

from pcam.vit import blocks, by_image


def attention_received(query: Tensor, key: Tensor, prefix: int) -> Tensor:
    """The softmax of each query over the patch keys, averaged over heads, summed over queries."""
    weights = blocks.attention_logits(query, key[:, :, prefix:]).float().softmax(dim=-1)
    return weights.sum(dim=2).mean(dim=1)


def patch_attention_received(query: Tensor, key: Tensor, prefix: int) -> Tensor:
    """The same, from the patches among all the tokens' queries."""
    if by_image.is_faster(query):
        return by_image.PatchAttentionReceived.apply(query, key, prefix)
    return attention_received(query[:, :, prefix:], key, prefix)


def rollouts(
    vit: VisionTransformer, images: Tensor, partners: Tensor | None, layers: int | None = None
) -> Tensor:
    """The rollouts on `images` over the last `layers`, from one pass that keeps no layer's map.

    The first is their class token's. With `partners`, a second is from those images' patches.
    """
    count = images.shape[0]  # len() would fix the batch size of an exported model
    prefix = vit.num_prefix_tokens
    tokens = blocks.embed(vit, images if partners is None else torch.cat([images, partners]))
    totals: Tensor | int = 0
    count_down = range(len(vit.blocks), 0, -1)
    for remaining, block in zip(count_down, cast(Iterable[Block], vit.blocks), strict=True):
        query, key, value, gate = blocks.project(block, tokens)
        if layers is None or remaining <= layers:
            askers = [query[:count, :, :1], query[count:, :, prefix:]][: 1 + (partners is not None)]
            totals = totals + torch.stack(
                [attention_received(q, key[:count], prefix) for q in askers]
            )
        if remaining > 1:
            tokens = blocks.complete(block, tokens, blocks.attend(block, query, key, value), gate)
    assert isinstance(totals, Tensor)
    return totals
