"""Training inside a stage: its checkpoints, its live curves and its record."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from pcam import ranks
from pcam.model import Classifier
from pcam.training.checkpoints import Checkpoints
from pcam.training.curves import Point
from pcam.training.job import Training
from pcam.training.trainer import Trainer

from ...store import layout
from ...store.params import lookup
from ...store.runs import RUN_FILE, Curves, LiveHeader, RunOrigin, RunRecord
from ...store.stage import Stage


class Resumable(ExitStack):
    """A step's `Train`, in a context whose block must also store the results.

    Checkpoints lie outside DVC's outputs, which it deletes, and go when the block succeeds.
    """

    trainer: Trainer | None = None

    def __init__(
        self, stage: Stage, runs: Sequence[layout.Run], title: str, **identity: object
    ) -> None:
        super().__init__()
        self._stage, self._runs, self._title, self._identity = stage, runs, title, identity

    def __call__(self, training: Training) -> Trainer:
        """Call it after the stage has read all its inputs."""
        fingerprint, on_point = self.stamp(training.model), None
        folder = layout.shared_state() / "checkpoints" / fingerprint
        if ranks.rank() == 0:
            origin = RunOrigin(**training.model.card.provenance)
            on_point = self.enter_context(self._holding(folder, origin))
        checkpoints = Checkpoints(folder, training.runtime.checkpoint_seconds)
        self.trainer = training.run(self._title, checkpoints, on_point)
        return self.trainer

    def stamp(self, model: Classifier) -> str:
        fingerprint = self._stage.fingerprint(self._identity)
        model.card.provenance.update(self._identity, fingerprint=fingerprint)
        return fingerprint

    def write_record(self, folder: Path, model: Classifier) -> None:
        trainer = self.trainer
        steps, kept, took = (
            (trainer.total, trainer.kept_step, trainer.seconds) if trainer else (0, 0, 0)
        )
        RunRecord(**model.card.provenance, steps=steps, kept=kept, seconds=took).write(
            folder / RUN_FILE
        )
        points = trainer.curves.points if trainer else []
        columns = {"step": int, "name": str, "value": float}
        Curves.write(
            folder, **{k: np.array([getattr(p, k) for p in points], t) for k, t in columns.items()}
        )

    @contextmanager
    def _holding(self, folder: Path, origin: RunOrigin) -> Iterator[Callable[[Point], None] | None]:
        folder.parent.mkdir(parents=True, exist_ok=True)
        header = LiveHeader(runs=list(self._runs), origin=origin)
        with FileLock(folder.with_suffix(".lock")):
            folder.mkdir(exist_ok=True)
            with _live_curves(self._stage, folder / "curves.jsonl", header) as on_point:
                yield on_point
            self._stage.verify()
            shutil.rmtree(folder)


@contextmanager
def _live_curves(
    stage: Stage, path: Path, header: LiveHeader
) -> Iterator[Callable[[Point], None] | None]:
    """Another process takes points to MLflow, so that MLflow can neither stall nor fail this."""
    if lookup(stage.params, "tracking.live") is False or not header.runs:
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
