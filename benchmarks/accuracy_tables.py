"""A benchmark workspace's results as Markdown, with the simple baselines beside them."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import mean

import numpy as np
import torch

from benchmarks.markdown import line
from pcam.encoders.class_names import class_texts, name_weights
from pcam.judging.scoring import true_numbers
from pcam.labelling.linear import probe
from pipeline.store import layout
from pipeline.store.domains import label_names
from pipeline.store.inputs import read_image_table
from pipeline.store.results import Result
from pipeline.store.stage import Stage
from pipeline.store.tables import read_table
from pipeline.store.teachers import PinnedTeachers, read_unit_features

Task = tuple[str, str]
Cells = dict[str, dict[Task, list[float]]]
"""For each row and task, the figure of each seed."""


def tables(results: Sequence[Result], data: Path) -> Iterator[str]:
    tasks = list(dict.fromkeys(result.run[:2] for result in results))
    picks = [[r.run.method for r in results if r.recommended and r.run[:2] == t] for t in tasks]
    table = _markdown(_baselines(tasks) | _cells(results, "accuracy"))
    yield table + "\n" + line(["which is", *(", ".join(each) for each in picks), ""])
    if held_out := _cells(results, "held_out/accuracy"):
        yield "On held-out images:\n\n" + _markdown(held_out)
    if h_scores := _cells(results, "h_score"):
        yield "H-score:\n\n" + _markdown(h_scores)
    if rejections := _rejections(results):
        yield "Images of a class that were called unknown:\n\n" + _markdown(rejections)
    if errors := _cells(results, "calibration_error"):
        yield "Calibration error:\n\n" + _markdown(errors)
    yield "Estimates:\n\n" + "\n".join(map(line, _estimates(results)))
    if times := _cells(results, "cost/milliseconds"):
        yield "Milliseconds for an image:\n\n" + _markdown(times)
    for run in (result.run for result in results):
        if run.target == "photo_small" and run.method.startswith("pcam"):
            yield f"Mean IoU of the boxes of {run.title}: {_mean_iou(run, data / 'pacs'):.2f}"


def _cells(results: Sequence[Result], metric: str) -> Cells:
    return _figures(results, lambda result: result.metrics.get(metric))


def _rejections(results: Sequence[Result]) -> Cells:
    """Empty where no model rejected an image."""

    def share(result: Result) -> float:
        scores, unknown = result.evaluation.target, len(result.evaluation.classes)
        assert scores is not None
        return 100 * sum(n for _, said, n in scores.confusion if said == unknown) / scores.images

    return _figures(results, share) if any(map(share, results)) else {}


def _figures(results: Sequence[Result], figure: Callable[[Result], float | None]) -> Cells:
    cells: Cells = defaultdict(lambda: defaultdict(list))
    rows = [(f"`{result.run.method}`", result) for result in results]
    for row, result in rows + [("Recommended", each) for each in results if each.recommended]:
        if (value := figure(result)) is not None:
            cells[row][result.run[:2]].append(value)
    return cells


def _estimates(results: Sequence[Result]) -> Iterator[list[str]]:
    yield ["Task", "Recommended", "Accuracy", "Estimate", "Range"]
    yield ["---"] * 5
    for result in (each for each in results if each.recommended):
        found, run = result.estimate, result.run
        cells = [f"{run.source} to {run.target}", run.method, f"{result.metrics['accuracy']:.1f}"]
        if found:
            yield [*cells, f"{found.accuracy:.1f}", f"{found.low:.1f} to {found.high:.1f}"]
        else:
            yield [*cells, "Withheld", ""]


def _baselines(tasks: Sequence[Task]) -> Cells:
    """What a user would try first, from the teachers' stored features."""
    cells: Cells = defaultdict(dict)
    cards = [card for card in PinnedTeachers.read(layout.TEACHERS).cards if not card.patches]
    stage = Stage()
    for source, target in tasks if cards else ():
        table = read_image_table(stage, source)
        truth = true_numbers(label_names(stage, layout.index(target)), table.classes, {})
        features = (read_unit_features(layout.teacher_features(name)) for name in (source, target))
        for card, ours, theirs in zip(cards, *features, strict=True):
            name, images = Path(card.name).name, torch.from_numpy(theirs)
            head = probe(table.of_labelled(torch.from_numpy(ours)), table.known_labels)
            logits = {f"A probe on {name}": head(images)}
            if card.reads_text:
                names = name_weights(card, class_texts(table.classes, {}))
                logits[f"The class names in {name}"] = images @ names.T
            for row, each in logits.items():
                right = (each.argmax(dim=1).numpy() == truth)[truth < len(table.classes)]
                cells[row][source, target] = [100 * np.mean(right)]
    return cells


def _markdown(cells: Mapping[str, Mapping[Task, list[float]]]) -> str:
    """Each cell is the mean over seeds."""
    tasks = list(dict.fromkeys(task for row in cells.values() for task in row))
    lines = [["", *(" to ".join(task) for task in tasks), "Mean"], ["---"] * (len(tasks) + 2)]
    for title, row in cells.items():
        if len(row) == len(tasks):
            means = [mean(row[task]) for task in tasks]
            lines.append([title, *(f"{value:.1f}" for value in (*means, mean(means)))])
    return "\n".join(map(line, lines))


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
