"""Training inside a stage: its checkpoints, its live curves and its record."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from pcam import ranks
from pcam.recipe.training import Training
from pcam.training.checkpoints import Checkpoints
from pcam.training.curves import Point
from pcam.training.trainer import Trainer

from ..store import layout
from ..store.params import lookup
from ..store.runs import RUN_FILE, Curves, LiveHeader, RunOrigin, RunRecord
from ..store.stage import Stage


@contextmanager
def trained(
    stage: Stage, training: Training, runs: Sequence[layout.Run], title: str, **identity: object
) -> Iterator[Trainer]:
    """Trains, after the stage has read all its inputs. The block then stores the results.

    Checkpoints lie outside DVC's outputs, which it deletes, and go when the block succeeds.
    """
    fingerprint = stage.fingerprint(identity)
    training.model.card.provenance.update(identity, fingerprint=fingerprint)
    folder = layout.shared_state() / "checkpoints" / fingerprint
    checkpoints = Checkpoints(folder, training.runtime.checkpoint_seconds)
    if ranks.rank():
        yield training.run(title, checkpoints)
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    header = LiveHeader(runs=list(runs), origin=RunOrigin(**training.model.card.provenance))
    with FileLock(folder.with_suffix(".lock")):
        folder.mkdir(exist_ok=True)
        with _live_curves(stage, folder / "curves.jsonl", header) as on_point:
            yield training.run(title, checkpoints, on_point)
        stage.verify()
        shutil.rmtree(folder)


def write_record(folder: Path, training: Training, trainer: Trainer) -> None:
    origin = training.model.card.provenance
    RunRecord(**origin, steps=trainer.total, kept=trainer.kept_step).write(folder / RUN_FILE)
    steps, names, values = map(list, zip(*trainer.curves.points, strict=True))
    Curves.write(folder, step=steps, name=names, value=values)


@contextmanager
def _live_curves(
    stage: Stage, path: Path, header: LiveHeader
) -> Iterator[Callable[[Point], None] | None]:
    """Another process takes points to MLflow, so that MLflow can neither stall nor fail this."""
    if lookup(stage.params, "tracking.live") is False:
        yield None
        return

    def append(line: object) -> None:
        with suppress(OSError), path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    path.unlink(missing_ok=True)
    append(header.model_dump())
    command = [sys.executable, "-P", "-m", "pipeline.tracking.live", os.fspath(path)]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as follower:
        try:
            yield append
        finally:
            follower.kill()
