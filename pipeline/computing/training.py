"""Training inside a stage: its checkpoints, its live curves and its record."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import timm
import torch
from filelock import FileLock

from pcam import ranks
from pcam.formats import write_json
from pcam.methods.base import Outlook
from pcam.training.checkpoints import Checkpoints
from pcam.training.curves import Point
from pcam.training.trainer import Hooks, Trainer

from ..common import layout
from ..common.params import lookup
from ..common.stage import Stage
from ..common.tables import write_table
from .runtime import runtime_of


@contextmanager
def training_hooks(
    stage: Stage,
    runs: Sequence[layout.Run],
    record: Mapping[str, Any],
    judge: Callable[[Outlook], float] | None = None,
) -> Iterator[Hooks]:
    """Checkpoints lie outside DVC's outputs, which it deletes, and go when the stage succeeds."""
    runtime = runtime_of(stage)
    folder = layout.shared_state() / "checkpoints" / record["fingerprint"]
    checkpoints = Checkpoints(folder, runtime.checkpoint_seconds)
    if ranks.rank():
        yield Hooks(checkpoints, None, judge, runtime.compile)
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        folder.mkdir(exist_ok=True)
        with _live_curves(stage, folder / "curves.jsonl", runs, record) as on_point:
            yield Hooks(checkpoints, on_point, judge, runtime.compile)
        stage.verify()
        shutil.rmtree(folder)


@contextmanager
def _live_curves(
    stage: Stage, path: Path, runs: Sequence[layout.Run], record: Mapping[str, Any]
) -> Iterator[Callable[[Point], None] | None]:
    """Another process takes points to MLflow, so that MLflow can neither stall nor fail this."""
    if lookup(stage.params, "tracking.live") is False:
        yield None
        return

    def append(line: object) -> None:
        with suppress(OSError), path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    path.unlink(missing_ok=True)
    append({"runs": runs, "record": record})
    command = [sys.executable, "-P", "-m", "pipeline.live", os.fspath(path)]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as follower:
        try:
            yield append
        finally:
            follower.kill()


def provenance(record: Mapping[str, Any]) -> dict[str, Any]:
    return {**record, "versions": {"torch": str(torch.__version__), "timm": timm.__version__}}


def write_record(folder: Path, record: Mapping[str, Any], trainer: Trainer) -> None:
    write_json(folder / "run.json", {**record, "steps": trainer.total, "kept": trainer.kept_step})
    columns = map(list, zip(*trainer.curves.points, strict=True))
    write_table(folder / "curves.parquet", dict(zip(Point._fields, columns, strict=True)))
