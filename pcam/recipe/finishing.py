"""The last step for every model: its decoding, temperature and head for unknown images."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pcam import ranks
from pcam.data.batches import Task, sample
from pcam.data.hints import NO_LABEL
from pcam.data.loading import Loader
from pcam.errors import UserError
from pcam.evaluation.estimate import Beliefs
from pcam.evaluation.seen_images import GIVEN_IMAGES, SOURCE_IMAGES, short_hashes
from pcam.methods.base import Inference, Predictor
from pcam.model import LEFT_OUT_SCORE, Classifier, UnknownHead
from pcam.teachers.heads import fit_change
from pcam.unknown import UNKNOWN

_COLDEST, _HOTTEST = 0.25, 64.0
_MOST_CONFIDENCE = 0.995
_IMAGES_BLENDED, _MAIN_SHARE = 256, 0.65
_SOURCE_SAMPLE = 512
_UNKNOWN_SCALE = 6.0
_NEVER = -20.0


def finish(
    model: Classifier,
    task: Task,
    target: Inference,
    beliefs: Beliefs | None,
    loader: Loader,
    source_features: Tensor | None = None,
) -> None:
    """Completes `model.card`. `target` is the method's inference, and `beliefs` the teachers'."""
    assert task.target is not None
    rows, hints = _open_rows(task, beliefs), task.hints
    logits = target.logits[rows]
    if beliefs is None:
        logits, expected = _blends(model.method, task, rows, logits.argmax(dim=1), loader)
    else:
        expected = beliefs.select(rows.numpy()).chance_of(logits.argmax(dim=1).numpy())
    decoding = task.target.decoding
    changes: dict[str, object] = {
        "temperature": temperature_for(logits, expected),
        # A target of ordinary images has no white level, and a later deep one is like the source.
        "decoding": decoding if decoding.white_level else task.source.decoding,
    }
    if hints and hints.foreign is not None:
        if UNKNOWN in model.classes:
            raise UserError(f"A source class is called {UNKNOWN}. Rename it, or drop --unknown.")

        def known() -> Tensor:
            chosen = sample(torch.arange(len(task.source)), _SOURCE_SAMPLE)
            if source_features is not None:
                return source_features[chosen]
            return model.method.predict_domain(task.source.select(chosen.tolist()), loader).features

        changes["unknown"] = unknown_head(known, target.features, hints.foreign)
    model.card = model.card.model_copy(update=ranks.from_first(changes))
    inherited = model.card.provenance.get(SOURCE_IMAGES, "").split()
    model.card.provenance[SOURCE_IMAGES] = short_hashes([*inherited, *(task.source.hashes or ())])
    if hints and hints.images:
        model.card.provenance[GIVEN_IMAGES] = hints.images
        if (score := model.method.left_out_score()) is not None:
            model.card.provenance[LEFT_OUT_SCORE] = score


def temperature_for(logits: Tensor, accuracy: float) -> float:
    """The one at which the mean confidence is `accuracy`, by bisection within bounds."""
    low, high, wanted = _COLDEST, _HOTTEST, min(accuracy, _MOST_CONFIDENCE)
    for _ in range(20):
        middle = (low * high) ** 0.5
        too_sure = (logits / middle).softmax(dim=1).amax(dim=1).mean() > wanted
        low, high = (middle, high) if too_sure else (low, middle)
    return round(middle, 3)


def unknown_head(source: Callable[[], Tensor], target: Tensor, foreign: Tensor) -> UnknownHead:
    """A logistic regression that tells the foreign images from the others and from the source."""
    if not foreign.any():
        return UnknownHead(weight=[0.0] * target.shape[1], bias=_NEVER)
    unit = F.normalize(torch.cat([source(), target]).float(), dim=1)
    # Standardised, so that the penalty means the same in every model's features.
    centre = unit.mean(dim=0)
    scale = _UNKNOWN_SCALE / (unit - centre).norm(dim=1).mean().clamp(min=1e-6)
    labels = F.pad(foreign.long(), (len(unit) - len(foreign), 0))
    nothing, shares = torch.zeros(len(labels), 2), torch.ones(len(labels))
    weight, bias = fit_change(scale * (unit - centre), nothing, labels, shares)
    odds = scale * (weight[1] - weight[0])
    return UnknownHead(weight=odds.tolist(), bias=float(bias[1] - bias[0] - odds @ centre))


def _open_rows(task: Task, beliefs: Beliefs | None) -> Tensor:
    """The target images that seem to be of a class, and whose label training did not know."""
    assert task.target is not None
    wanted = torch.ones(len(task.target), dtype=torch.bool)
    if task.hints:
        wanted = task.hints.labels == NO_LABEL
        wanted &= True if task.hints.foreign is None else ~task.hints.foreign
    if beliefs is not None:
        wanted &= torch.from_numpy(np.invert(beliefs.suspects))
    return wanted.nonzero()[:, 0] if wanted.any() else torch.arange(len(wanted))


def _blends(
    method: Predictor, task: Task, rows: Tensor, labels: Tensor, loader: Loader
) -> tuple[Tensor, float]:
    """Logits for blends of two target images, and how often they keep the main one's label.

    These stand in for labelled images (after PseudoCal, Hu et al., 2024).
    """
    assert task.target is not None
    main = sample(torch.arange(len(rows)), _IMAGES_BLENDED)
    other = main.roll(1)
    views = (
        loader.views(task.target, scale=method.input_scale, rows=rows[each])
        for each in (main, other)
    )
    logits = loader.scan(lambda a, b: method.infer(torch.lerp(b, a, _MAIN_SHARE)), *views)[1]
    return logits, float((logits.argmax(dim=1) == labels[main]).float().mean())
