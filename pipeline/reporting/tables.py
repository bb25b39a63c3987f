"""The results as files for programs: results.csv, and DVC's metrics and plots."""

import csv
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..store.results import Result

COLUMNS = (
    *("source", "target", "method", "seed"),
    *("accuracy", "mean_class_accuracy", "recommended", "model"),
    *("estimated_accuracy", "estimate_low", "estimate_high", "h_score"),
    *("held_out_accuracy", "megabytes", "milliseconds"),
)
_METRICS = (*COLUMNS[8:12], "held_out/accuracy", "cost/megabytes", "cost/milliseconds")
_HEADLINES = ("accuracy", "held_out/accuracy", "label_free/score")


def write_results(path: Path, results: Sequence[Result]) -> None:
    rows = [
        (
            *result.run,
            *(_figure(result.metrics.get(name)) for name in COLUMNS[4:6]),
            str(result.recommended).lower(),
            result.run.model.as_posix(),
            *(_figure(result.metrics.get(name)) for name in _METRICS),
        )
        for result in results
    ]
    write_csv(path, COLUMNS, rows)


def write_details(path: Path, results: Sequence[Result]) -> None:
    """Every final figure: intervals, the held-out split and the label-free scores.

    Times are left out, so that the same models always give the same file.
    """
    names = sorted({name for result in results for name in result.metrics} - {"cost/milliseconds"})
    rows = [(*r.run, *(r.metrics.get(name, "") for name in names)) for r in results]
    write_csv(path, (*COLUMNS[:4], *names), rows)


def write_metrics(path: Path, results: Sequence[Result]) -> None:
    """One headline figure for each run, as `dvc metrics show` gives each a column."""
    metrics: dict[str, Any] = defaultdict(lambda: defaultdict(dict))
    for result in results:
        source, target, method, seed = result.run
        name = next(name for name in _HEADLINES if name in result.metrics)
        value = round(result.metrics[name], 3)
        metrics[f"{source}_to_{target}"][method][f"seed{seed}"] = {name: value}
    path.write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")


def write_curves(folder: Path, results: Sequence[Result]) -> None:
    for result in (each for each in results if each.record.steps):
        rows = [(step, value) for step, name, value in result.points() if name == "loss/total"]
        write_csv(folder / f"{'.'.join(map(str, result.run))}.csv", ("step", "loss"), rows)


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])
