"""The images themselves: foreign ones, pairs, heat maps and doubts."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from pcam.explanations import HeatMaps
from pcam.judging.scoring import UNLABELLED

from ...store.features import FirstLabels, Pairs
from ..markup import data_address
from .outputs import RunOutputs, spread

_SIDE = 160
_PAIRS, _DOUBTS, _TYPICAL = 4, 8, 4
_WHOLE = (0.0, 0.0, 1.0, 1.0)
_MOST_GROUPS = 8


class Card(NamedTuple):
    images: list[Image.Image]
    caption: str
    names: list[str]
    """Each image's file, or the one file of which all are views."""

    @property
    def addresses(self) -> Iterator[str]:
        for image in self.images:
            content = io.BytesIO()
            image.save(content, "JPEG", quality=80)
            yield data_address(content.getvalue(), "jpeg")


class Gallery(NamedTuple):
    title: str
    note: str
    cards: list[Card]


def galleries(outputs: RunOutputs) -> Iterator[Gallery]:
    yield from _foreign(outputs)
    if known := outputs.explanations:
        for figure in (each for each in known.figures if isinstance(each, HeatMaps)):
            yield _heat_maps(outputs, figure, known.explained_rows)
        if known.cropped_pairs is not None:
            yield _cropped_pairs(outputs, known.cropped_pairs)
    if Pairs(outputs.run.pairs).file.exists():
        yield from _pairs(outputs)
    rows = np.argsort(outputs.probabilities.max(axis=1), kind="stable")[:_DOUBTS]
    cards = [_card(outputs, [("target", row)], _caption(outputs, row)) for row in rows]
    yield Gallery("The least confident images", "With the prediction and its probability.", cards)


def _foreign(outputs: RunOutputs) -> Iterator[Gallery]:
    task, rows = outputs.task, np.flatnonzero(outputs.foreign)
    if not len(rows):
        return
    if outputs.probabilities.shape[1] > len(task.classes):
        title, note = "Images called unknown", "This model calls {} of the {} images unknown."
    else:
        title = "Images that seem to be of no class"
        note = "The teachers doubt that {} of the {} images are of any class. This model cannot "
        note += "say unknown, so it gives each of them a class."
    groups = groups_of(task.target.reference[rows])
    cards = [
        _card(
            outputs,
            [("target", row) for row in rows[group[:_TYPICAL]]],
            f"Group {number}: {len(group)} image{'s' * (len(group) > 1)}",
        )
        for number, group in enumerate(groups, start=1)
    ]
    note = note.format(len(rows), len(outputs.foreign))
    yield Gallery(title, f"{note} Like images are grouped, and the most typical are shown.", cards)


def _heat_maps(outputs: RunOutputs, figure: HeatMaps, rows: np.ndarray) -> Gallery:
    cards = []
    for row, boxes, maps in zip(rows, figure.boxes, figure.maps, strict=True):
        views = [
            _heat(_view(outputs, "target", row, b), m) for b, m in zip(boxes, maps, strict=True)
        ]
        for view, outer, inner in zip(views, boxes, boxes[1:], strict=False):
            corners = (inner.reshape(2, 2) - outer[:2]) / (outer[2:] - outer[:2])
            places = (corners.ravel() * (_SIDE - 1)).round().tolist()
            ImageDraw.Draw(view).rectangle(places, outline="#35f0ff", width=3)
        views.insert(0, _view(outputs, "target", row, boxes[0]))
        cards.append(Card(views, _caption(outputs, row), [outputs.task.name("target", row)]))
    return Gallery(figure.title, figure.note, cards)


def _cropped_pairs(outputs: RunOutputs, pairs: np.ndarray) -> Gallery:
    task, cards = outputs.task, []
    for source, target in pairs:
        pair = (("source", source), ("target", target))
        views = [_view(outputs, role, row, outputs.boxes[role][row]) for role, row in pair]
        names = [task.name(*each) for each in pair]
        cards.append(Card(views, task.classes[task.source.label[source]], names))
    note = "A source image and its label, then a target image, as the last round trained on them."
    return Gallery("Pairs after cropping", note, cards)


def _pairs(outputs: RunOutputs) -> Iterator[Gallery]:
    pairs, task = Pairs(outputs.run.pairs), outputs.task
    pseudo_labels = FirstLabels(outputs.run.pairs).label
    note = "A source image and its label, then a target image and its first pseudo-label."
    if outputs.boxes:
        note += " These are from before cropping, and this model did not train on them."
    if pairs.kept.all():
        note += " No pair was rejected."
    rejected = "Their labels disagree, or they are too unlike."
    for title, text, kept in (("Kept pairs", note, True), ("Rejected pairs", rejected, False)):
        rows, cards = np.flatnonzero(pairs.kept == kept), []
        for row in rows[spread(len(rows), _PAIRS)]:
            source, target = pairs.source[row], pairs.target[row]
            # A foreign image's pseudo-label is -1, and the last name is that of unknown.
            labels = (task.source.label[source], pseudo_labels[target])
            caption = " and ".join(task.answer_names[each] for each in labels)
            caption += f", cosine {pairs.similarity[row]:.2f}"
            cards.append(_card(outputs, [("source", source), ("target", target)], caption))
        yield Gallery(title, text, cards)


def _card(outputs: RunOutputs, images: Sequence[tuple[str, int]], caption: str) -> Card:
    views = [_view(outputs, *each) for each in images]
    return Card(views, caption, [outputs.task.name(*each) for each in images])


def _caption(outputs: RunOutputs, row: int) -> str:
    task, predicted, truth = outputs.task, outputs.predicted[row], outputs.truth[row]
    text = f"{task.answer_names[predicted]}, {outputs.probabilities[row, predicted]:.0%}"
    if truth in (UNLABELLED, predicted):
        return text
    return f"{text}, truly {[*task.classes, task.label_names[row]][truth]}"


def _view(
    outputs: RunOutputs, role: str, row: int, box: Sequence[float] | np.ndarray = _WHOLE
) -> Image.Image:
    image = outputs.task.image(role, row)
    left, top, right, bottom = (np.clip(box, 0, 1) * (image.size * 2)).tolist()
    return image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, (left, top, right, bottom))


def _heat(view: Image.Image, values: np.ndarray) -> Image.Image:
    colours = Image.fromarray(colormaps["inferno"](values, bytes=True)[..., :3])
    heat = colours.resize(view.size, Image.Resampling.BILINEAR)
    return Image.blend(view.convert("L").convert("RGB"), heat, 0.6)


def groups_of(features: np.ndarray) -> list[np.ndarray]:
    """The rows of each group, the most typical first. The largest group comes first."""
    directions = normalize(features.astype(np.float32))
    count = min(_MOST_GROUPS, math.ceil(math.sqrt(len(directions) / 3)))
    # It warns where identical images leave a group empty.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        distances = KMeans(count, n_init=3, random_state=0).fit_transform(directions)
    rows = np.argsort(distances.min(axis=1), kind="stable")
    numbers = distances.argmin(axis=1)[rows]
    return sorted((rows[numbers == each] for each in np.unique(numbers)), key=len, reverse=True)
