"""The images themselves: pairs, heat maps and doubts."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw

from ..common.tables import read_table
from .drawing import data_address
from .evidence import Evidence, spread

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


def galleries(evidence: Evidence) -> Iterator[Gallery]:
    if "zoom_maps" in evidence.insight:
        yield _zooms(evidence)
    if "transferability" in evidence.insight:
        yield _transferability(evidence)
    if "cropped_pairs" in evidence.insight:
        yield _cropped_pairs(evidence)
    if (evidence.run.pairs / "pairs.parquet").exists():
        yield from _pairs(evidence)
    rows = np.argsort(evidence.predictions["probabilities"].max(axis=1), kind="stable")[:_DOUBTS]
    cards = [Card([_view(evidence, "target", row)], _caption(evidence, row)) for row in rows]
    yield Gallery("The least confident images", "With the prediction and its probability.", cards)


def _zooms(evidence: Evidence) -> Gallery:
    insight, cards = evidence.insight, []
    explained = zip(
        *(insight[k] for k in ("explained_rows", "zoom_boxes", "zoom_maps")), strict=True
    )
    for row, boxes, maps in explained:
        views = [
            _heat(_view(evidence, "target", row, b), m) for b, m in zip(boxes, maps, strict=True)
        ]
        for view, outer, inner in zip(views, boxes, boxes[1:], strict=False):
            corners = (inner.reshape(2, 2) - outer[:2]) / (outer[2:] - outer[:2])
            places = (corners.ravel() * (_SIDE - 1)).round().tolist()
            ImageDraw.Draw(view).rectangle(places, outline="#35f0ff", width=3)
        cards.append(Card([_view(evidence, "target", row), *views], _caption(evidence, row)))
    crops = "target_boxes" in insight and bool((insight["target_boxes"] != _WHOLE).any())
    by_likeness = crops and evidence.settings["locate_by"] == "prototypes"
    guide = "likeness to the source's classes" if by_likeness else "attention rollout"
    note = f"The image, each round's {guide} with the box found in it, and the last crop's rollout."
    unused = " This model trained on whole images, so these boxes were not used."
    return Gallery("Where it looks", note + unused * (not crops), cards)


def _transferability(evidence: Evidence) -> Gallery:
    maps, cards = evidence.insight["transferability"], []
    low, high = float(maps.min()), float(maps.max())
    for row, scores in zip(evidence.insight["explained_rows"], maps, strict=True):
        view = _view(evidence, "target", row, evidence.predictions["box"][row])
        heat = _heat(view, (scores - low) / max(high - low, 1e-9))
        cards.append(Card([view, heat], _caption(evidence, row)))
    note = (
        "Bright patches could be either domain's, and the class token favours them. Dark is "
        f"{low:.3f} and bright {high:.3f}, of at most 1."
    )
    return Gallery("Transferability", note, cards)


def _cropped_pairs(evidence: Evidence) -> Gallery:
    insight, domains, cards = evidence.insight, evidence.domains, []
    for source, target in insight["cropped_pairs"]:
        views = [
            _view(evidence, role, row, insight[f"{role}_boxes"][row])
            for role, row in (("source", source), ("target", target))
        ]
        cards.append(Card(views, domains.classes[domains.source["label"][source]]))
    note = "A source image and its label, then a target image, as the last round trained on them."
    return Gallery("Pairs after cropping", note, cards)


def _pairs(evidence: Evidence) -> Iterator[Gallery]:
    pairs, domains = read_table(evidence.run.pairs / "pairs.parquet"), evidence.domains
    pseudo_labels = read_table(evidence.run.pairs / "pseudo_labels.parquet")["label"]
    note = "A source image and its label, then a target image and its first pseudo-label."
    if "target_boxes" in evidence.insight:
        note += " These are from before cropping, and this model did not train on them."
    if pairs["kept"].all():
        note += " No pair was rejected."
    rejected = "Their labels disagree, or they are too unlike."
    for title, text, kept in (("Kept pairs", note, True), ("Rejected pairs", rejected, False)):
        rows, cards = np.flatnonzero(pairs["kept"] == kept), []
        for row in rows[spread(len(rows), _PAIRS)]:
            source, target = pairs["source"][row], pairs["target"][row]
            names = [
                domains.classes[c] for c in (domains.source["label"][source], pseudo_labels[target])
            ]
            views = [_view(evidence, "source", source), _view(evidence, "target", target)]
            cards.append(
                Card(views, f"{' and '.join(names)}, cosine {pairs['similarity'][row]:.2f}")
            )
        yield Gallery(title, text, cards)


def _caption(evidence: Evidence, row: int) -> str:
    classes, predicted = evidence.domains.classes, evidence.predicted[row]
    text = f"{classes[predicted]} ({evidence.predictions['probabilities'][row, predicted]:.0%})"
    truth = evidence.domains.truth[row]
    return text if truth in (-1, predicted) else f"{text}, truly {classes[truth]}"


def _view(
    evidence: Evidence, role: str, row: int, box: Sequence[float] | np.ndarray = _WHOLE
) -> Image.Image:
    image = evidence.domains.image(role, row)
    left, top, right, bottom = (np.clip(box, 0, 1) * (image.size * 2)).tolist()
    return image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, (left, top, right, bottom))


def _heat(view: Image.Image, values: np.ndarray) -> Image.Image:
    colours = Image.fromarray(colormaps["inferno"](values, bytes=True)[..., :3])
    heat = colours.resize(view.size, Image.Resampling.BILINEAR)
    return Image.blend(view.convert("L").convert("RGB"), heat, 0.6)
