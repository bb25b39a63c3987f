"""The steps of a stock timm ViT as functions, so that methods can step in between them.

Shapes: B images, H heads, T tokens (prefix tokens, then N patches), D channels.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import torch
from timm.layers import Attention, Mlp
from timm.models.deit import VisionTransformerDistilled
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from pcam.kernels import linear_and_gelu

R = TypeVar("R")


class Projection(NamedTuple):
    """Query, key and value are (B, H, tokens, D/H). Few models have a gate, (B, tokens, D)."""

    query: Tensor
    key: Tensor
    value: Tensor
    gate: Tensor | None


def readout_rows(vit: VisionTransformer) -> int:
    """How many leading tokens the head reads. No other row of the last block matters."""
    return 2 if isinstance(vit, VisionTransformerDistilled) else 1


def top_block(vit: VisionTransformer) -> Block:
    return cast(Block, vit.blocks[-1])


def attention_of(block: Block) -> Attention:
    """timm allows other kinds, which `check_supported` has refused."""
    return cast(Attention, block.attn)


def embed(vit: VisionTransformer, images: Tensor) -> Tensor:
    # timm has no public step for this. A test compares with its own forward pass.
    return vit.norm_pre(vit._pos_embed(vit.patch_embed(images)))


def project(block: Block, tokens: Tensor, rows: int | None = None) -> Projection:
    """Keys and values of all tokens; queries of the first `rows`, or of all."""
    return project_normed(block, block.norm1(tokens), rows)


def project_normed(block: Block, normed: Tensor, rows: int | None = None) -> Projection:
    attention = attention_of(block)
    asking = normed if rows is None else normed[:, :rows]
    if rows is None:
        parts = attention.qkv(normed).chunk(3, dim=-1)
    else:
        sizes = [attention.attn_dim, 2 * attention.attn_dim]
        weights = attention.qkv.weight.split(sizes)
        biases = (None, None) if attention.qkv.bias is None else attention.qkv.bias.split(sizes)
        parts = (
            F.linear(asking, weights[0], biases[0]),
            *F.linear(normed, weights[1], biases[1]).chunk(2, dim=-1),
        )
    query, key, value = (p.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2) for p in parts)
    gate = None if attention.gate is None else attention.gate(asking).sigmoid()
    return Projection(attention.q_norm(query), attention.k_norm(key), value, gate)


def attend(block: Block, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Fused attention, which never builds the map, except where that is much slower."""
    if query.is_cpu and query.dtype == torch.bfloat16 and query.requires_grad:
        # The fused kernel's backward pass takes four times as long there.
        return attend_by(block, attention_logits(query, key).softmax(dim=-1), value)
    dropout = attention_of(block).attn_drop.p if block.training else 0.0
    return F.scaled_dot_product_attention(query, key, value, dropout_p=dropout)


def attention_logits(query: Tensor, key: Tensor) -> Tensor:
    return (query * query.shape[-1] ** -0.5) @ key.transpose(-2, -1)


def attend_by(block: Block, weights: Tensor, value: Tensor) -> Tensor:
    """Attention by an explicit map, for methods that change it."""
    return attention_of(block).attn_drop(weights).to(value.dtype) @ value


def complete(block: Block, tokens: Tensor, attended: Tensor, gate: Tensor | None) -> Tensor:
    """The rest of a block, for as many leading rows of `tokens` as `attended` has."""
    attention = attention_of(block)
    mixed = attention.norm(attended.transpose(1, 2).flatten(2))
    if gate is not None:
        mixed = mixed * gate
    if mixed.shape[1] < tokens.shape[1]:
        tokens = tokens[:, : mixed.shape[1]]
    tokens = tokens + block.drop_path1(block.ls1(attention.proj_drop(attention.proj(mixed))))
    return tokens + block.drop_path2(block.ls2(_through_mlp(block.mlp, block.norm2(tokens))))


def _through_mlp(mlp: Any, tokens: Tensor) -> Tensor:
    is_plain = type(mlp) is Mlp and type(mlp.fc1) is nn.Linear
    is_fusible = is_plain and type(mlp.act) is nn.GELU and mlp.act.approximate == "none"
    if not is_fusible or mlp.training or torch.is_grad_enabled() or torch.compiler.is_compiling():
        return mlp(tokens)
    return mlp.fc2(mlp.norm(linear_and_gelu(tokens, mlp.fc1.weight, mlp.fc1.bias)))


def run_block(block: Block, tokens: Tensor, rows: int | None = None) -> Tensor:
    query, key, value, gate = project(block, tokens, rows)
    return complete(block, tokens, attend(block, query, key, value), gate)


def read_out(vit: VisionTransformer, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Features and float32 logits from the last block's rows."""
    normed = vit.norm(tokens)
    return vit.forward_head(normed, pre_logits=True), vit.forward_head(normed).float()


def recomputed(vit: VisionTransformer, step: Callable[..., R], *arguments: Any) -> R:
    """Call `step`, trading its activations for a second pass where `vit` is set to do so."""
    if vit.grad_checkpointing and torch.is_grad_enabled():
        return checkpoint(step, *arguments, use_reentrant=False)
    return step(*arguments)


def run_vit(vit: VisionTransformer, images: Tensor) -> tuple[Tensor, Tensor]:
    """The stock model's features and logits, less the last block's unread rows."""
    tokens = embed(vit, images)
    for block in vit.blocks[:-1]:
        tokens = recomputed(vit, run_block, block, tokens)
    return read_out(vit, run_block(top_block(vit), tokens, readout_rows(vit)))
