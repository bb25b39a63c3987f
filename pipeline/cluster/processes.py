"""Processes that outlive `up`, and ending exactly those."""

import signal
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from ..process.lifetime import SECONDS_TO_END
from .addresses import Started


def start(command: Sequence[str], log: Path, environment: Mapping[str, str]) -> Started:
    with log.open("ab") as file:
        process = psutil.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
            preexec_fn=heed_interrupts,
        )
    return Started(pid=process.pid, born=_birth(process), log=str(log))


def heed_interrupts() -> None:
    """A script's `&` has its children ignore SIGINT, by which a Prefect worker ends itself."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def find(started: Started) -> psutil.Process | None:
    with suppress(psutil.Error):
        process = psutil.Process(started.pid)
        if abs(_birth(process) - started.born) < 0.1 and process.status() != "zombie":
            return process
    return None


def end(processes: Iterable[psutil.Process]) -> None:
    """With their children. Stages get time to write a checkpoint."""
    family = []
    for process in processes:
        with suppress(psutil.Error):
            family += [process, *process.children(recursive=True)]
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for process in family:
            with suppress(psutil.Error):
                stop(process)
        deadline = time.monotonic() + SECONDS_TO_END
        while family and time.monotonic() < deadline:
            family = [p for p in psutil.wait_procs(family, timeout=0.2)[1] if not _is_zombie(p)]


def _is_zombie(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() == "zombie"
    return True


def _birth(process: psutil.Process) -> float:
    """Since the machine started, which setting the clock does not change."""
    return process.create_time() - psutil.boot_time()
