"""Charts with a row for each class. Of many classes, they show those that need a look."""

from collections.abc import Iterator

import numpy as np

from ...store.layout import BASELINE
from .drawing import BEFORE, OTHER, OURS, Chart, class_bars, finish, new_axes, shortened
from .outputs import RunOutputs

_MOST_CLASSES = 20
_MOST_WITH_COUNTS = 12


def class_charts(outputs: RunOutputs) -> Iterator[Chart]:
    task, truth, classes = outputs.task, outputs.truth, len(outputs.task.classes)
    labels = {outputs.run.method: (outputs.predicted, OURS)}
    if outputs.run.method != BASELINE:
        labels[BASELINE] = (task.baseline_answers, BEFORE)
    accuracy = {
        name: (class_means(found == truth, truth, classes), colour)
        for name, (found, colour) in labels.items()
    }
    ours = accuracy[outputs.run.method][0]
    if labelled := not np.isnan(ours).all():
        worst = _first(ours), "with the lowest accuracy"
        note = "An image that is called unknown counts as wrong." * (classes in outputs.predicted)
        yield _bars(outputs, "class_accuracy", "Accuracy by class", note, accuracy, *worst)
        yield _confusion(outputs)
        labels["true"] = (truth[truth >= 0], OTHER)
    shares = {
        name: (100 * np.bincount(found, minlength=classes + 1) / len(found), colour)
        for name, (found, colour) in labels.items()
    }
    rows = _first(-abs(np.log(shares[outputs.run.method][0][:classes] * classes / 100 + 0.1)))
    if any(values[classes] for values, _ in shares.values()):
        rows = np.append(rows, classes)
    note = "A class that swallows others, or vanishes, is a bad sign."
    odd = rows, "furthest from an even share"
    yield _bars(outputs, "class_shares", "Predicted class shares", note, shares, *odd)
    if outputs.boxes:
        yield _foreground(outputs, ours if labelled else None)


def class_means(values: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """In percent. NaN for a class without images."""
    known = (labels >= 0) & (labels < classes)
    counts = np.bincount(labels[known], minlength=classes)
    sums = np.bincount(labels[known], values[known], minlength=classes)
    return 100 * sums / np.where(counts, counts, np.nan)


def _foreground(outputs: RunOutputs, accuracy: np.ndarray | None) -> Chart:
    task, series = outputs.task, {}
    target_labels = outputs.predicted if accuracy is None else outputs.truth
    for role, labels, colour in (
        ("source", task.source.label, OTHER),
        ("target", target_labels, OURS),
    ):
        boxes = outputs.boxes[role]
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        series[role] = (class_means(areas, labels, len(task.classes)), colour)
    gap = abs(series["source"][0] - series["target"][0])
    note = "The share of the image inside the box."
    if accuracy is not None:
        series["accuracy"] = (accuracy, BEFORE)
    else:
        note += " The target is grouped by predicted class."
    chosen = _first(-gap), "whose domains differ most"
    return _bars(outputs, "foreground_rate", "Foreground rate", note, series, *chosen)


def _confusion(outputs: RunOutputs) -> Chart:
    task, classes = outputs.task, len(outputs.task.classes)
    counts, known = np.zeros((classes + 1, classes + 1), dtype=int), outputs.truth >= 0
    np.add.at(counts, (outputs.truth[known], outputs.predicted[known]), 1)
    rows = _first((2 * counts.diagonal() - counts.sum(axis=0) - counts.sum(axis=1))[:classes])
    note = "Shaded by the share of the true class." + _of(len(rows), classes, "most confused")
    if counts[classes].any() or counts[:, classes].any():
        rows = np.append(rows, classes)
    shares = (counts / counts.sum(axis=1, keepdims=True).clip(1))[np.ix_(rows, rows)]
    names, axes = shortened([task.answer_names[row] for row in rows]), new_axes(3.6)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    size = 9 if len(rows) <= _MOST_WITH_COUNTS else 7
    axes.set_xticks(range(len(rows)), names, rotation=90 * (max(map(len, names)) > 2), size=size)
    axes.set_yticks(range(len(rows)), names, size=size)
    axes.set(xlabel="predicted", ylabel="true")
    for i, j in np.argwhere(shares) if len(rows) <= _MOST_WITH_COUNTS else ():
        colour = "white" if shares[i, j] > 0.55 else "black"
        axes.text(j, i, counts[rows[i], rows[j]], ha="center", va="center", color=colour, size=7)
    return Chart("confusion", "Confusion", note, finish(axes))


def _bars(
    outputs: RunOutputs,
    name: str,
    title: str,
    note: str,
    series: dict[str, tuple[np.ndarray, str]],
    rows: np.ndarray,
    why: str,
) -> Chart:
    classes = len(outputs.task.classes)
    shown = {label: (values[rows], colour) for label, (values, colour) in series.items()}
    svg = class_bars([outputs.task.answer_names[row] for row in rows], shown)
    return Chart(name, title, note + _of(int((rows < classes).sum()), classes, why), svg)


def _first(order: np.ndarray) -> np.ndarray:
    """The classes with the least values, in their own order."""
    return np.sort(np.argsort(order, kind="stable")[:_MOST_CLASSES])


def _of(shown: int, classes: int, why: str) -> str:
    return f" These are the {shown} of {classes} classes {why}." if shown < classes else ""
