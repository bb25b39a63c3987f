"""What a shipped model costs: `python -m benchmarks.shipping DIR`.

PCAM_DATA names the folder that holds the data sets. Models and exports are stored in DIR, and are
never made again, so use a new folder after a change to the code.
"""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np
import onnxruntime
import torch

import pcam
from benchmarks import light_install, speeds
from benchmarks.cases import Case, read_case
from benchmarks.domains import Run
from benchmarks.markdown import table
from benchmarks.outputs import stored
from benchmarks.presets import preset_experiment
from benchmarks.tasks import NAMED
from pcam.config.small_student import entry, largest_fitting
from pcam.costs import cost_of
from pcam.errors import UserError
from pcam.export import export_int8, export_onnx
from pcam.judging.budget import Budget
from pipeline.config.budgeting import SMALL_STUDENT
from pipeline.process.messages import plain_messages

_TASKS = ["amazon", "webcam", "web", "nwpu", "sketch"]
_PARTS = ["speed", "int8", "budget", "install"]
_BUDGET = Budget(max_ms=5, max_mb=20)


class Task:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder / name / "whole"
        self.case: Case = read_case(Path(os.environ["PCAM_DATA"]), NAMED[name], "whole")
        self.new = self.case.new or self.case.target
        self.paths = [*self.new.images.paths]

    def model(self, method: str) -> Path:
        if not (folder := self.folder / "models" / method).exists():
            changes = {}
            if method == SMALL_STUDENT:
                backbone = largest_fitting(_BUDGET, len(set(self.case.source.names)))
                changes[f"method.{method}"] = entry(backbone or sys.exit("No student fits."))
            run = Run(self.case, preset_experiment("cpu", changes), self.folder)
            run.adapted(method, stored(self.folder / "labelled.pt", run.labelled)).model.save(
                folder
            )
        return folder

    def exported(self, method: str, int8: bool = False) -> Path:
        if not (path := self.folder / f"{method}{'.int8' * int8}.onnx").exists():
            model, target = pcam.load(self.model(method)), self.case.target.images.paths
            export_int8(model, path, target) if int8 else export_onnx(model, path)
        return path

    def accuracy(self, probabilities: np.ndarray) -> float:
        return 100 * float(
            np.mean(probabilities.argmax(axis=1) == self.case.truth(self.new).numpy())
        )

    def predicted(self, method: str, precision: str = "auto", batch_size: int = 32) -> np.ndarray:
        found = pcam.load(self.model(method), precision).predict(self.paths, batch_size)
        return np.array([[*each.probabilities.values()] for each in found])

    def by_onnx(self, path: Path) -> np.ndarray:
        run = partial(onnxruntime.InferenceSession(path).run, ["probabilities"])
        images = (np.asarray(pcam.read_image(each))[None] for each in self.paths)
        return np.concatenate([run({"pixels": each})[0] for each in images])


def speed_tables(task: Task) -> Iterator[str]:
    methods = {"teacher": 8, "pcam": 96, SMALL_STUDENT: 256}
    rows = (
        speeds.prediction_row(
            name, task.model(name), task.exported(name), task.paths[:count], cores
        )
        for name, count in methods.items()
        for cores in sorted({1, torch.get_num_threads()})
    )
    yield table(speeds.PREDICTION_HEAD, *rows)
    head = ["Probabilities", "Mean move from float32", "Largest", "Same answers", "By the batch"]
    yield table(head, *(_moves(task, name) for name in methods))


def _moves(task: Task, method: str) -> list[str]:
    quick, exact = (task.predicted(method, precision) for precision in ("auto", "fp32"))
    moved, same = np.abs(quick - exact).max(axis=1), quick.argmax(axis=1) == exact.argmax(axis=1)
    by_batch = np.abs(quick - task.predicted(method, batch_size=1)).max()
    return [
        *(method, f"{moved.mean():.4f}", f"{moved.max():.3f}"),
        *(f"{same.sum()} of {len(same)}", f"{by_batch:.0e}"),
    ]


def int8_table(tasks: Sequence[Task], method: str) -> str:
    rows = {}
    for task in tasks:
        try:
            files = [task.exported(method, int8) for int8 in (False, True)]
        except UserError as refusal:
            print(f"{task.name}: {refusal}")
            continue
        large, small = (each.stat().st_size / 1e6 for each in files)
        accuracies = [task.accuracy(task.by_onnx(each)) for each in files]
        rows[task.name] = [*accuracies, large, small, *speeds.onnx_milliseconds(files)]
    head = ["float32", "int8", "float32 MB", "int8 MB", "float32 ms", "int8 ms", "Speed-up"]
    return _with_mean([method, *head], rows)


def budget_table(tasks: Sequence[Task]) -> str:
    rows = {}
    for task in tasks:
        model = pcam.load(folder := task.model(SMALL_STUDENT))
        cost = cost_of(model, (folder / "model.safetensors").stat().st_size / 1e6)
        accuracies = [task.accuracy(task.predicted(name)) for name in ("pcam", SMALL_STUDENT)]
        rows[task.name] = [*accuracies, cost.megabytes, cost.milliseconds, model.input_size]
    return _with_mean([str(_BUDGET), "pcam", SMALL_STUDENT, "MB", "ms", "Pixels"], rows)


def _with_mean(head: list[str], rows: dict[str, list[float]]) -> str:
    rows = rows | {"Mean": [*map(mean, zip(*rows.values(), strict=True))]}
    return table(head, *([name, *(f"{e:.2f}" for e in row)] for name, row in rows.items()))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=NAMED, default=_TASKS)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--int8-of", default="pcam", metavar="METHOD")
    given = parser.parse_args()
    if "PCAM_DATA" not in os.environ:
        sys.exit("Skipped: set PCAM_DATA to the folder that holds the data sets.")
    tasks, show = [Task(name, given.folder) for name in given.tasks], partial(print, flush=True)
    if "budget" in given.parts:
        show(budget_table(tasks), end="\n\n")
    if "int8" in given.parts:
        show(int8_table(tasks, given.int8_of), end="\n\n")
    if "speed" in given.parts:
        show(*speed_tables(tasks[0]), sep="\n\n", end="\n\n")
    if "install" in given.parts:
        show(light_install.sizes())


if __name__ == "__main__":
    with plain_messages():
        main()
