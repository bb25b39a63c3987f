"""The images themselves: pairs, heat maps and doubts."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw

from pcam.explanations import HeatMaps

from ...store.pairs import Pairs, PseudoLabels
from .drawing import data_address
from .outputs import RunOutputs, spread

_SIDE = 160
_PAIRS, _DOUBTS = 4, 8
_WHOLE = (0.0, 0.0, 1.0, 1.0)


class Card(NamedTuple):
    images: list[Image.Image]
    caption: str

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
    if known := outputs.explanations:
        for figure in (each for each in known.figures if isinstance(each, HeatMaps)):
            yield _heat_maps(outputs, figure, known.explained_rows)
        if known.cropped_pairs is not None:
            yield _cropped_pairs(outputs, known.cropped_pairs)
    if Pairs(outputs.run.pairs).file.exists():
        yield from _pairs(outputs)
    rows = np.argsort(outputs.predictions.probabilities.max(axis=1), kind="stable")[:_DOUBTS]
    cards = [Card([_view(outputs, "target", row)], _caption(outputs, row)) for row in rows]
    yield Gallery("The least confident images", "With the prediction and its probability.", cards)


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
        cards.append(
            Card([_view(outputs, "target", row, boxes[0]), *views], _caption(outputs, row))
        )
    return Gallery(figure.title, figure.note, cards)


def _cropped_pairs(outputs: RunOutputs, pairs: np.ndarray) -> Gallery:
    task, cards = outputs.task, []
    for source, target in pairs:
        views = [
            _view(outputs, role, row, outputs.boxes[role][row])
            for role, row in (("source", source), ("target", target))
        ]
        cards.append(Card(views, task.classes[task.source.label[source]]))
    note = "A source image and its label, then a target image, as the last round trained on them."
    return Gallery("Pairs after cropping", note, cards)


def _pairs(outputs: RunOutputs) -> Iterator[Gallery]:
    pairs, task = Pairs(outputs.run.pairs), outputs.task
    pseudo_labels = PseudoLabels(outputs.run.pairs).label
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
            names = [task.classes[c] for c in (task.source.label[source], pseudo_labels[target])]
            views = [_view(outputs, "source", source), _view(outputs, "target", target)]
            cards.append(Card(views, f"{' and '.join(names)}, cosine {pairs.similarity[row]:.2f}"))
        yield Gallery(title, text, cards)


def _caption(outputs: RunOutputs, row: int) -> str:
    classes, predicted = outputs.task.classes, outputs.predicted[row]
    text = f"{classes[predicted]} ({outputs.predictions.probabilities[row, predicted]:.0%})"
    truth = outputs.task.truth[row]
    return text if truth in (-1, predicted) else f"{text}, truly {classes[truth]}"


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
