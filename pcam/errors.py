"""The errors that commands show without a traceback, and long lists in their messages."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class UserError(Exception):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class ImageError(UserError):
    """`reason` says why, without the path."""

    def __init__(self, name: str, reason: str, remedy: str = "Replace or remove it.") -> None:
        # All arguments go to the base class, so that the error survives pickling.
        super().__init__(name, reason, remedy)
        self.name, self.reason, self.remedy = name, reason, remedy

    def __str__(self) -> str:
        return f"Cannot read {self.name}: {self.reason}. {self.remedy}".rstrip()


def is_out_of_memory(error: RuntimeError) -> bool:
    """Torch's allocator, CUDA, its libraries and MPS each raise another kind of error for it."""
    return bool(re.search("out of memory|_STATUS_ALLOC_FAILED", str(error)))


@contextmanager
def memory_advice(
    remedy: str = "End other programs that use it, or run on a larger GPU or on the device cpu.",
) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(f"The GPU ran out of memory. {remedy}") from None


def bullets(items: Sequence[str], limit: int = 20) -> str:
    """Indented lines, the ones past `limit` only counted."""
    lines = [f"  {item}" for item in items[:limit]]
    if len(items) > limit:
        lines.append(f"  ... and {len(items) - limit:,} more")
    return "\n".join(lines)


def some(items: Sequence[str], limit: int = 10, between: str = ", ") -> str:
    """In one line, the ones past `limit` only counted."""
    more = len(items) - limit
    return between.join(items[:limit]) + f" and {more:,} more" * (more > 0)


def quoted(names: Sequence[str], limit: int = 30) -> str:
    return some([repr(name) for name in dict.fromkeys(names) if name], limit)
