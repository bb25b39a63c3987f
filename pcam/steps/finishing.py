"""The last step for every model: its decoding, temperature, summary and test for unknowns."""

import logging

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam import ranks
from pcam.data.batches import sample, sample_of_classes
from pcam.data.image_table import FOREIGN, NO_LABEL, ImageTable
from pcam.data.loading import Loader
from pcam.errors import UserError
from pcam.familiar.classes import DistanceLimit
from pcam.judging.estimate import estimate_from_labellers
from pcam.judging.seen_images import GIVEN_IMAGES, SOURCE_IMAGES, short_hashes
from pcam.labelling.linear import fit_change
from pcam.labelling.pseudo_labels import PseudoLabels
from pcam.methods import BASELINE
from pcam.methods.base import Inference, Predictor
from pcam.model import LEFT_OUT_SCORE, Classifier, UnknownHead
from pcam.steps.summarising import summarise
from pcam.unknown import UNKNOWN

_COLDEST, _HOTTEST = 0.25, 64.0
_MOST_CONFIDENCE = 0.995
_IMAGES_BLENDED, _MAIN_SHARE = 256, 0.65
_SOURCE_SAMPLE, _LEAST_OF_A_CLASS = 512, 2
_LEAST_FOR_A_LIMIT = 8
_UNKNOWN_SCALE = 6.0
_NEVER = -20.0

log = logging.getLogger(__name__)


def finish(
    model: Classifier,
    table: ImageTable,
    target: Inference,
    labels: PseudoLabels | None,
    loader: Loader,
    source_features: Tensor | None = None,
) -> None:
    """Completes `model.card`. `target` is the method's inference, and `labels` the teachers'."""
    loader = model.method.as_shipped(loader)
    is_student = model.card.architecture is not None and model.card.method != BASELINE
    rows, unseen = _open_rows(table, labels), table.unseen(is_student)
    fresh = unseen[rows] | ~unseen[rows].any()
    logits, answers = target.logits[rows[fresh]], target.logits[rows].argmax(dim=1)
    if labels is None:
        logits, expected = _blends(model.method, table, rows[fresh], answers[fresh], loader)
    else:
        estimate = estimate_from_labellers(labels.select(rows), answers.numpy(), fresh.numpy())
        expected = estimate.accuracy / 100
    most = max(_LEAST_OF_A_CLASS, _SOURCE_SAMPLE // len(table.classes))
    chosen = sample_of_classes(table.known_labels, most)
    if source_features is None:
        source = model.method.predict_domain(
            table.labelled.select(chosen.tolist()), loader
        ).features
    else:
        source = source_features[chosen]
    known = table.target_labels != FOREIGN if labels is None else ~labels.suspects
    summary, distances = summarise(
        table,
        (source, table.known_labels[chosen]),
        target,
        known,
        unseen,
        loader,
        model.method.input_scale,
    ) or (None, torch.empty(0))
    decoding = table.target.decoding
    changes: dict[str, object] = {
        "target": summary,
        "temperature": temperature_for(logits, expected),
        # A target of ordinary images has no white level, and a later deep one is like the source.
        "decoding": decoding if decoding.white_level else table.labelled.decoding,
    }
    if table.allows_unknown:
        if UNKNOWN in model.classes:
            raise UserError(f"A source class is called {UNKNOWN}. Rename it, or drop --unknown.")
        changes["unknown"] = unknown_head(source, target.features, table.target_labels == FOREIGN)
        if table.known_loss and len(distances) >= _LEAST_FOR_A_LIMIT:
            changes["limit"] = DistanceLimit.losing(table.known_loss, distances)
        elif table.known_loss:
            log.warning("The target is too small to teach a model to reject kinds that it lacks.")
    model.card = model.card.model_copy(update=ranks.from_first(changes))
    inherited = model.card.provenance.get(SOURCE_IMAGES, "").split()
    model.card.provenance[SOURCE_IMAGES] = short_hashes(
        [*inherited, *(table.labelled.hashes or ())]
    )
    if table.given_hashes:
        model.card.provenance[GIVEN_IMAGES] = [*table.given_hashes]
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


def unknown_head(source: Tensor, target: Tensor, foreign: Tensor) -> UnknownHead:
    """A logistic regression that tells the foreign images from the others and from the source."""
    if not foreign.any():
        return UnknownHead(weight=[0.0] * target.shape[1], bias=_NEVER)
    unit = F.normalize(torch.cat([source, target]).float(), dim=1)
    # Standardised, so that the penalty means the same in every model's features.
    centre = unit.mean(dim=0)
    scale = _UNKNOWN_SCALE / (unit - centre).norm(dim=1).mean().clamp(min=1e-6)
    labels = F.pad(foreign.long(), (len(unit) - len(foreign), 0))
    nothing, shares = torch.zeros(len(labels), 2), torch.ones(len(labels))
    weight, bias = fit_change(scale * (unit - centre), nothing, labels, shares)
    odds = scale * (weight[1] - weight[0])
    return UnknownHead(weight=odds.tolist(), bias=float(bias[1] - bias[0] - odds @ centre))


def _open_rows(table: ImageTable, labels: PseudoLabels | None) -> Tensor:
    """The target images that seem to be of a class, and whose label training did not know."""
    wanted = table.target_labels == NO_LABEL
    wanted &= True if labels is None else ~labels.suspects
    return wanted.nonzero()[:, 0] if wanted.any() else torch.arange(len(wanted))


def _blends(
    method: Predictor, table: ImageTable, rows: Tensor, labels: Tensor, loader: Loader
) -> tuple[Tensor, float]:
    """Logits for blends of two target images, and how often they keep the main one's label.

    These stand in for labelled images (after PseudoCal, Hu et al., 2024).
    """
    main = sample(torch.arange(len(rows)), _IMAGES_BLENDED)
    other = main.roll(1)
    views = (
        loader.views(table.target, scale=method.input_scale, rows=rows[each])
        for each in (main, other)
    )
    logits = loader.scan(lambda a, b: method.infer(torch.lerp(b, a, _MAIN_SHARE)), *views)[1]
    return logits, float((logits.argmax(dim=1) == labels[main]).float().mean())
