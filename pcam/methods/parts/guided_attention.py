"""FFTAT's graph, and the attention that it guides, which ordinary fused kernels cannot do.

Scores are (B, H, N), and a graph is (T, T).
"""

from collections.abc import Callable
from functools import cache

import torch
from timm.models.vision_transformer import Block
from torch import Tensor
from torch.nn import functional as F

from pcam.networks import blocks, by_image


def transferability_graph(scores: Tensor, prefix: int) -> Tensor:
    """The paper's: the mean of C'C over images and heads, with ones for the prefix tokens."""
    rows = scores.flatten(0, 1)
    kind = rows.device.type
    with torch.autocast(kind if torch.amp.is_autocast_available(kind) else "cpu", enabled=False):
        return F.pad(rows.T @ rows / len(rows), (prefix, 0, prefix, 0), value=1.0)


def rescaled_graph(mean_scores: Tensor, prefix: int) -> Tensor:
    """That of the authors' program, from (N,) scores. No patch attends to a prefix token in it."""
    scores = mean_scores / mean_scores.amax().clamp(min=1e-12)
    asked = F.pad(scores, (prefix, 0), value=1.0).expand(prefix, -1)
    graph = torch.cat([asked, F.pad(scores[:, None] * scores, (prefix, 0))])
    return torch.where(graph > 0.5, graph.sqrt(), graph.square())


def damped_block(block: Block, tokens: Tensor, graph: Tensor) -> Tensor:
    """The authors' program's: (softmax(Q K' / sqrt(d)) * graph) V, not renormalised."""
    query, key, value, gate = blocks.project(block, tokens)
    weights = blocks.attention_logits(query, key).softmax(dim=-1) * graph
    return blocks.complete(block, tokens, blocks.attend_by(block, weights, value), gate)


def guided_block(block: Block, tokens: Tensor, graph: Tensor, flex: bool = False) -> Tensor:
    """The paper's: softmax(Q K' * graph / sqrt(d)) V.

    `flex` asks for FlexAttention, which trains on CUDA alone and needs Triton.
    """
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
