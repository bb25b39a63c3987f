"""SIGTERM, put off until the run's state is whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from pcam import ranks


class Terminated(SystemExit):
    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


class Termination:
    """Within this context, SIGTERM raises `Terminated` only at `check` or while `allowed`."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled and threading.current_thread() is threading.main_thread()
        self._requested = self._allowed = False
        self._before: Any = None

    def __enter__(self) -> Self:
        if self._enabled:
            self._before = signal.signal(signal.SIGTERM, self._on_signal)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._enabled:
            signal.signal(signal.SIGTERM, self._before)

    def check(self) -> None:
        if self._requested:
            self._allowed = False
            raise Terminated

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """For long work that changes no state."""
        self.check()
        self._allowed = True
        try:
            yield
        finally:
            self._allowed = False

    def _on_signal(self, *arguments: object) -> None:
        # The other ranks go on, as the first needs them to finish its step.
        self._requested = ranks.rank() == 0
        if self._allowed:
            self.check()
