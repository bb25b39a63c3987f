"""FFTAT's attention, softmax(Q K' * graph / sqrt(d)) V, which ordinary fused kernels cannot do."""

from collections.abc import Callable
from functools import cache

import torch
from timm.models.vision_transformer import Block
from torch import Tensor

from pcam.networks import blocks, by_image


def guided_block(block: Block, tokens: Tensor, graph: Tensor, flex: bool = False) -> Tensor:
    """`flex` asks for FlexAttention, which trains on CUDA alone and needs Triton."""
    query, key, value, gate = blocks.project(block, tokens)
    drops = block.training and blocks.attention_of(block).attn_drop.p > 0
    if flex and query.is_cuda and block.training and not drops:
        attend = flex_guided if torch.compiler.is_compiling() else _compiled_flex()
        attended = attend(query, key, value, graph)
    elif by_image.is_faster(query) and not drops:
        factors = graph * query.shape[-1] ** -0.5
        attended = by_image.ScaledAttention.apply(query, key, value, factors)
    else:
        weights = (blocks.attention_logits(query, key) * graph).softmax(dim=-1)
        attended = blocks.attend_by(block, weights, value)
    return blocks.complete(block, tokens, attended, gate)


def flex_guided(query: Tensor, key: Tensor, value: Tensor, graph: Tensor) -> Tensor:
    from torch.nn.attention.flex_attention import flex_attention

    def guide(score: Tensor, image: Tensor, head: Tensor, row: Tensor, column: Tensor) -> Tensor:
        return score * graph[row, column]

    attended = flex_attention(query.to(value.dtype), key.to(value.dtype), value, guide)
    assert isinstance(attended, Tensor)
    return attended


@cache
def _compiled_flex() -> Callable[..., Tensor]:
    return torch.compile(flex_guided)  # uncompiled, it builds the whole matrix
