"""Attention rollout: how much attention each patch receives, summed over layers (PCaM, Eq. 5).

Maps are (B, N), in float32.
"""

from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from pcam.vit import blocks


def attention_received(query: Tensor, key: Tensor, prefix: int) -> Tensor:
    """The softmax of each query over the patch keys, averaged over heads, summed over queries."""
    weights = blocks.attention_logits(query, key[:, :, prefix:]).float().softmax(dim=-1)
    return weights.sum(dim=2).mean(dim=1)


def self_rollout(
    vit: VisionTransformer, images: Tensor, layers: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Features, logits and the class token's rollout over the last `layers`, in one pass."""
    tokens = blocks.embed(vit, images)
    rollout: Tensor | int = 0
    for remaining, block in _counting_down(vit):
        rows = blocks.readout_rows(vit) if remaining == 1 else None
        query, key, value, gate = blocks.project(block, tokens, rows)
        if layers is None or remaining <= layers:
            rollout = rollout + attention_received(query[:, :, :1], key, vit.num_prefix_tokens)
        tokens = blocks.complete(block, tokens, blocks.attend(block, query, key, value), gate)
    assert isinstance(rollout, Tensor)
    return *blocks.read_out(vit, tokens), rollout


def cross_rollout(vit: VisionTransformer, pairs: Tensor, layers: int | None = None) -> Tensor:
    """The rollout on the second half of `pairs`, from the patch queries of the first half."""
    count, prefix = len(pairs) // 2, vit.num_prefix_tokens
    tokens = blocks.embed(vit, pairs)
    rollout: Tensor | int = 0
    for remaining, block in _counting_down(vit):
        query, key, value, gate = blocks.project(block, tokens)
        if layers is None or remaining <= layers:
            rollout = rollout + attention_received(query[:count, :, prefix:], key[count:], prefix)
        if remaining > 1:
            tokens = blocks.complete(block, tokens, blocks.attend(block, query, key, value), gate)
    assert isinstance(rollout, Tensor)
    return rollout


def _counting_down(vit: VisionTransformer) -> zip:
    return zip(range(len(vit.blocks), 0, -1), vit.blocks, strict=True)
