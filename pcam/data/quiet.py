"""Silencing warnings from several threads, which `warnings.catch_warnings` alone cannot do."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_lock, _silence, _inside = threading.Lock(), ExitStack(), list[None]()


@contextmanager
def without_warnings() -> Iterator[None]:
    """The first thread to enter sets the filter, and the last to leave puts the old ones back."""
    with _lock:
        if not _inside:
            _silence.enter_context(warnings.catch_warnings(action="ignore"))
        _inside.append(None)
    try:
        yield
    finally:
        with _lock:
            _inside.pop()
            if not _inside:
                _silence.close()
