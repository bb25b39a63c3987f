"""Processes that train together under torchrun. A lone process is rank 0 of 1."""

from collections.abc import Sequence
from typing import Any, TypeVar

from torch import Tensor, distributed

T = TypeVar("T")


def count() -> int:
    return distributed.get_world_size() if _joined() else 1


def rank() -> int:
    return distributed.get_rank() if _joined() else 0


def share(items: Sequence[T]) -> Sequence[T]:
    """This rank's run of `items`. Nothing is padded, so `gather` restores them exactly."""
    return items[len(items) * rank() // count() : len(items) * (rank() + 1) // count()]


def gather(items: list[T]) -> list[T]:
    if count() == 1:
        return items
    shares: list[Any] = [None] * count()
    distributed.all_gather_object(shares, items)
    return [item for part in shares for item in part]


def from_first(value: T) -> T:
    """Rank 0's value, on every rank."""
    if count() == 1:
        return value
    holder = [value]
    distributed.broadcast_object_list(holder)
    return holder[0]


def average(tensor: Tensor) -> Tensor:
    if count() == 1:
        return tensor
    total = tensor.clone()
    distributed.all_reduce(total)
    return total / count()


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()
