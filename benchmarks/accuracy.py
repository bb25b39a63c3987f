"""The accuracy table of docs/accuracy.md: `PCAM_DATA=... python -m benchmarks.accuracy DIR`.

PCAM_DATA names the folder that holds `pacs/`. The run is cached in the workspace DIR.
"""

import csv
import os
import subprocess
import sys
from argparse import ArgumentParser
from contextlib import chdir
from pathlib import Path
from statistics import mean

import numpy as np

from pcam.config.presets import preset_text
from pcam.config.yaml_text import parse_yaml
from pipeline.config.editing import ParamsEditor
from pipeline.config.studies import study_text
from pipeline.config.workspace import set_up
from pipeline.store import layout
from pipeline.store.params import all_runs, read_params
from pipeline.store.results import Result, is_finished, read_results
from pipeline.store.tables import read_table

TASKS = {
    "main": [
        ("photo", "sketch"),
        ("photo", "cartoon"),
        ("sketch", "art_painting"),
        ("photo", "cartoon_skewed"),
        ("art_painting", "photo_small"),
    ],
    "other": [("photo", "art_painting"), ("sketch", "cartoon")],
    "small": [("art_painting", "photo_small")],
    "skewed": [("photo", "cartoon_skewed")],
}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("--tasks", choices=TASKS, default="main")
    parser.add_argument("--methods", default="linear_probe,cdtrans,pcam,tvt,fftat")
    parser.add_argument("--study", action="append", default=[], help="add its variants")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--no-run", action="store_true", help="set up, and print what is finished")
    given = parser.parse_args()
    if "PCAM_DATA" not in os.environ:
        sys.exit("Skipped: set PCAM_DATA to the folder that holds pacs/.")
    pacs = Path(os.environ["PCAM_DATA"], "pacs").absolute()

    editor = _editor(given.folder, pacs, TASKS[given.tasks])
    editor.choose_methods(given.methods)
    for study in given.study:
        editor.add_variants(parse_yaml(study_text(study)))
    for assignment in given.set:
        editor.assign(assignment)
    set_up(given.folder, editor.text)
    with chdir(given.folder):
        if not given.no_run:
            subprocess.run([sys.executable, "-P", "-m", "dvc", "repro"], check=True)
        results = read_results(filter(is_finished, all_runs(read_params())))
        if results:
            print(_table(results))
        for run in (result.run for result in results):
            if run.target == "photo_small" and run.method.startswith("pcam"):
                print(f"\nMean IoU of the boxes of {run.title}: {_mean_iou(run, pacs):.2f}")


def _editor(folder: Path, pacs: Path, tasks: list[tuple[str, str]]) -> ParamsEditor:
    editor = ParamsEditor(preset_text("cpu"), folder)
    for name in sorted({name for task in tasks for name in task}):
        path = pacs / name
        editor.set(f"domains.{name}", str(path if path.is_dir() else path.with_suffix(".txt")))
    editor.set("sources", sorted({source for source, _ in tasks}))
    editor.set("tasks", [{"source": source, "target": target} for source, target in tasks])
    editor.set("watch", ["images"])
    return editor


def _table(results: list[Result]) -> str:
    """Markdown, with each cell the mean over seeds."""
    tasks = list(dict.fromkeys(result.run[:2] for result in results))
    names = dict.fromkeys(result.run.method for result in results)
    rows = {f"`{name}`": [r for r in results if r.run.method == name] for name in names}
    rows["Recommended"] = [result for result in results if result.recommended]
    lines = [["", *(f"{source} to {target}" for source, target in tasks), "Mean"]]
    lines.append(["---"] * len(lines[0]))
    for title, chosen in rows.items():
        cells = [[r.metrics["accuracy"] for r in chosen if r.run[:2] == task] for task in tasks]
        if all(cells):
            means = [mean(cell) for cell in cells]
            lines.append([title, *(f"{value:.1f}" for value in (*means, mean(means)))])
    picks = [", ".join(r.run.method for r in rows["Recommended"] if r.run[:2] == t) for t in tasks]
    return "\n".join(f"| {' | '.join(line)} |" for line in [*lines, ["which is", *picks, ""]])


def _mean_iou(run: layout.Run, pacs: Path) -> float:
    with (pacs / "photo_small_boxes.csv").open(newline="") as file:
        known = {Path(row["path"]).parts[-2:]: row for row in csv.DictReader(file)}
    index = layout.index(run.target)
    rows = [known[Path(name).parts[-2:]] for name in read_table(index / "files.parquet")["name"]]
    true = np.array([[float(row[k]) for k in ("left", "top", "right", "bottom")] for row in rows])
    images = read_table(index / "images.parquet")
    sizes = np.stack([images["width"], images["height"]] * 2, axis=1)
    found = read_table(run.record / "predictions.parquet", "box")["box"] * sizes
    sides = np.minimum(true[:, 2:], found[:, 2:]) - np.maximum(true[:, :2], found[:, :2])
    shared = sides.clip(0).prod(axis=1)
    areas = sum((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (true, found))
    return float((shared / (areas - shared)).mean())


if __name__ == "__main__":
    main()
