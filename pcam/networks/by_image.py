"""Explicit attention on a CPU, an image at a time, so that its matrices stay in the cache.

Autograd would copy each operand and send a whole batch's matrices through memory several times.
Operands are (B, H, T, d).
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

_LEAST_CELLS = 100_000


def is_faster(query: Tensor) -> bool:
    """Not for small matrices, where the loop costs more, nor where a compiler sees the graph."""
    return (
        query.device.type == "cpu"
        and query.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and not torch.compiler.is_compiling()
        and query.requires_grad
        and query.shape[1] * query.shape[2] ** 2 >= _LEAST_CELLS
    )


class ScaledAttention(Function):
    """softmax(Q K' * factors) V, where `factors` is a constant (T, T)."""

    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor, factors: Tensor) -> Tensor:
        weights, attended = [], _token_major(value)
        for image in range(len(query)):
            logits = torch.bmm(query[image], key[image].mT).mul_(factors)
            weights.append(torch.softmax(logits, dim=-1, out=logits))
            attended[image] = torch.bmm(logits, value[image])
        context.save_for_backward(query, key, value, factors, attended, *weights)
        return attended

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, factors, attended, *weights = context.saved_tensors
        of_query, of_key, of_value = map(_token_major, (query, key, value))
        # The softmax's gradient needs each row's mean of `of_weights`, which this equals.
        row_means = (upstream * attended).sum(dim=-1, keepdim=True)
        for image, matrix in enumerate(weights):
            of_value[image] = torch.bmm(matrix.mT, upstream[image])
            of_weights = torch.bmm(upstream[image], value[image].mT)
            of_logits = of_weights.sub_(row_means[image]).mul_(matrix).mul_(factors)
            of_query[image] = torch.bmm(of_logits, key[image])
            of_key[image] = torch.bmm(of_logits.mT, query[image])
        return of_query, of_key, of_value, None


class PatchAttentionReceived(Function):
    """(B, N): the softmax of patch queries over patch keys, summed over the queries and averaged
    over heads."""

    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, prefix: int) -> Tensor:
        scale, weights = query.shape[-1] ** -0.5, []
        received = query.new_empty(len(query), key.shape[2] - prefix)
        for image in range(len(query)):
            logits = _product(query[image, :, prefix:], key[image, :, prefix:].mT, scale)
            weights.append(torch.softmax(logits, dim=-1, out=logits))
            torch.sum(logits.flatten(0, 1), dim=0, out=received[image])
        context.save_for_backward(query, key, *weights)
        context.prefix = prefix
        return received / query.shape[1]

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (query, key, *weights), prefix = context.saved_tensors, context.prefix
        of_query, of_key = _token_major(query), _token_major(key)
        of_query[:, :, :prefix] = of_key[:, :, :prefix] = 0
        upstream = upstream * (query.shape[-1] ** -0.5 / query.shape[1])
        for image, matrix in enumerate(weights):
            of_logits = (upstream[image] - (matrix @ upstream[image])[..., None]).mul_(matrix)
            of_query[image, :, prefix:] = torch.bmm(of_logits, key[image, :, prefix:])
            of_key[image, :, prefix:] = torch.bmm(of_logits.mT, query[image, :, prefix:])
        return of_query, of_key, None


def _product(left: Tensor, right: Tensor, scale: float) -> Tensor:
    return torch.baddbmm(left.new_empty(()), left, right, beta=0, alpha=scale)


def _token_major(like: Tensor) -> Tensor:
    """Empty, and laid out as a linear layer reads and writes it."""
    images, heads, tokens, width = like.shape
    return like.new_empty(images, tokens, heads, width).transpose(1, 2)
