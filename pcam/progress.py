"""Progress: a bar with the time left on a terminal, a plain line now and then in a log."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

SECONDS_BETWEEN_LINES = 20.0
REPORTS_WANTED, REPORT = "PCAM_REPORTS_PROGRESS", "\x1e"
"""Under that variable, another process shows the progress, from lines that start with this."""
_SECONDS_BETWEEN_REPORTS = 0.5


class Progress:
    def __init__(self, title: str, total: int | None, done: int = 0) -> None:
        self._title, self._total, self._first, self._done = title, total, done, done
        self._started = self._last_line = time.monotonic()
        self._note = ""
        self._silent = os.environ.get("RANK", "0") != "0"
        self._bar, self._reports = None, REPORTS_WANTED in os.environ
        if sys.stderr.isatty() and not self._silent:
            self._bar = tqdm(desc=title, total=total, initial=done, leave=False, dynamic_ncols=True)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def note(self, text: str) -> None:
        self._note = text
        if self._bar is not None:
            self._bar.set_postfix_str(text, refresh=False)

    def advance(self, count: int = 1) -> None:
        self._done += count
        now = time.monotonic()
        if self._bar is not None:
            self._bar.update(count)
            return
        pause = _SECONDS_BETWEEN_REPORTS if self._reports else SECONDS_BETWEEN_LINES
        if not self._silent and now - self._last_line >= pause:
            self._last_line = now
            print(self._line(now), file=sys.stderr, flush=True)

    def _line(self, now: float) -> str:
        pace = (now - self._started) / max(1, self._done - self._first)
        left = pace * max(0, (self._total or 0) - self._done)
        count = f"{self._done}" + f"/{self._total}" * (self._total is not None)
        if self._reports:
            return f"{REPORT}{left:.0f} {' '.join(self._title.split())} {count}"
        wait = f"{tqdm.format_interval(left)} left" * (self._total is not None)
        return ", ".join(filter(None, [f"{self._title}: {count}", wait, self._note]))


def track(items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    with Progress(title, total) as progress:
        for item in items:
            yield item
            progress.advance()
