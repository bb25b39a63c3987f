"""A run's state on disk, and SIGTERM, which is put off until that state is whole."""

import io
import logging
import pickle
import signal
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch

from pcam import ranks
from pcam.errors import UserError
from pcam.files import check_version, replacing

FORMAT_VERSION = 1


log = logging.getLogger(__name__)


class Checkpoints:
    """`folder` belongs to one set of settings, code and data. Two are kept, in case one is torn."""

    def __init__(self, folder: Path, every_seconds: float = 300.0) -> None:
        self._latest, self._previous = folder / "latest.pt", folder / "previous.pt"
        self._every, self._saved_at = every_seconds, time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._every

    def save(self, state: dict[str, Any]) -> None:
        """A failure to write is reported, and does not stop training."""
        try:
            with replacing(self._latest) as draft:
                with draft.open("wb") as file:
                    torch.save({"format_version": FORMAT_VERSION, **state}, file)
                if self._latest.exists():
                    self._latest.replace(self._previous)
        except (OSError, RuntimeError) as error:  # torch's writer raises the latter
            log.warning(
                "Cannot write a checkpoint in %s (%s). The last good one is kept, and training "
                "goes on. Check the disk's free space.",
                self._latest.parent,
                getattr(error.__context__, "strerror", None) or error,
            )
        self._saved_at = time.monotonic()

    def load(self) -> dict[str, Any] | None:
        for path in (self._latest, self._previous):
            if not path.exists():
                continue
            try:
                state = _read(path)
            except (EOFError, RuntimeError, ValueError, pickle.UnpicklingError, zipfile.BadZipFile):
                log.warning("The checkpoint %s is torn. Going back to the state before it.", path)
                path.unlink(missing_ok=True)  # or the next save would put it over the good one
                continue
            check_version(state.pop("format_version", None), FORMAT_VERSION, path)
            return state
        return None


def _read(path: Path) -> dict[str, Any]:
    try:
        content = io.BytesIO(path.read_bytes())  # zipfile would call a failed read a bad file
    except OSError as error:
        raise UserError(
            f"Cannot read the checkpoint {path} ({error.strerror}). Run again, or delete it."
        ) from None
    with zipfile.ZipFile(content) as archive:
        if archive.testzip() is not None:  # torch.load ignores the checksums
            raise zipfile.BadZipFile
    content.seek(0)
    return torch.load(content, map_location="cpu", weights_only=True)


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
