"""A whole `adapt` stage against its model computation: `python -m benchmarks.stage DIR`.

DIR is a workspace of `benchmarks.accuracy`. The stages run again in place, and give the same files.
"""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

_TALLY = "PCAM_BENCHMARK_TALLY"


def time_stage(workspace: Path, source: str, target: str, method: str) -> dict[str, float]:
    for kind in ("models", "runs"):
        shutil.rmtree(workspace / "out" / kind / source / target / method / "0", ignore_errors=True)
    options = ["--source", source, "--target", target, "--method", method, "--seed", "0"]
    with tempfile.NamedTemporaryFile("r") as tally:
        variables = os.environ | {_TALLY: tally.name, "PYTHONPATH": str(workspace / ".pcam/code")}
        started = time.perf_counter()
        command = [sys.executable, "-P", __file__, "adapt", *options]
        subprocess.run(command, cwd=workspace, env=variables, check=True)
        whole, parts = time.perf_counter() - started, json.load(tally)
    return {"ratio": whole / parts["model"], "whole": whole, **parts}


def _run_with_clocks() -> None:
    """The stage's own program, with a clock around each call of the model, which is on the CPU."""
    started, seconds = time.perf_counter(), Counter[str]()

    def clocked(function: Callable[..., Any], part: str) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            before = time.perf_counter()
            result = function(*arguments, **options)
            seconds.update({part: time.perf_counter() - before})
            return result

        return call

    def leave(status: int, end: Callable[[int], None] = os._exit) -> None:
        Path(os.environ[_TALLY]).write_text(json.dumps(seconds))
        end(status)

    import gc

    gc.set_threshold(200_000, 20, 100)  # as the stage's program does before it imports
    from pcam.data.image_set import ImageSet
    from pcam.data.loading import Loader
    from pcam.training.optimiser import Optimiser
    from pcam.training.trainer import Trainer

    seconds.update({"importing": time.perf_counter() - started})
    scan = Loader.scan
    with (
        patch.object(Trainer, "_backward", clocked(Trainer._backward, "model")),
        patch.object(Optimiser, "step", clocked(Optimiser.step, "model")),
        patch.object(Loader, "scan", lambda self, f, *c: scan(self, clocked(f, "model"), *c)),
        patch.object(ImageSet, "view", clocked(ImageSet.view, "loading")),
        patch.object(os, "_exit", leave),
    ):
        runpy.run_module("pipeline.stages", run_name="__main__")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("--task", nargs=2, default=["photo", "cartoon"], metavar="DOMAIN")
    parser.add_argument("--methods", default="cdtrans,pcam,tvt,fftat")
    given, ratios = parser.parse_args(), []
    for method in given.methods.split(","):
        figures = time_stage(given.folder.absolute(), given.task[0], given.task[1], method)
        print(method, json.dumps({name: round(value, 3) for name, value in figures.items()}))
        ratios.append(figures["ratio"])
    print(f"Median: {median(ratios):.3f}")


if __name__ == "__main__":
    _run_with_clocks() if _TALLY in os.environ else main()
