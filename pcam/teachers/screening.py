"""Which target images are of no source class.

An image of a class resembles that class more than it does the runner-up. A foreign one resembles
its best class only about as much as the others do their second best, so the runners-up show where
foreign images would lie even when there are none.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pcam.data.batches import Task
from pcam.data.hints import NO_LABEL
from pcam.pseudo_labels.few_labels import moments, solve_ridge, standardised
from pcam.pseudo_labels.graph import nearest
from pcam.pseudo_labels.propagation import centred, class_directions, smoothed
from pcam.teachers.evidence import Evidence, trust_in_names

_NEAREST = 3
_VOTERS = 5
_NAMES_WEIGHT = 4
_NAMES_CENTRING = 0.5
_TYPICAL = 0.8
# How far a lead spreads over the neighbours, and the share of the typical lead that it must reach.
# The wide test is surer. The narrow one finds the small groups that their surroundings would hide.
_TESTS = ((0.95, 0.56), (0.8, 0.33))
# The margins that the user's labels should reach. Wider ones would reject more known images.
_MARKED_MARGIN, _KNOWN_MARGIN = -0.4, 0.2
_PENALTY = 0.2
_BLOCK = 2048


def screened(task: Task, evidence: Sequence[Evidence]) -> Task:
    """With the likely foreign images in its hints, if those allow for any."""
    if task.hints is None or task.hints.foreign is None:
        return task
    margins, marked = _margins(evidence, task.source_labels), task.hints.foreign
    if marked.any():
        margins += _mending(margins, marked, task.hints.labels != NO_LABEL, evidence)
    return replace(task, hints=task.hints.screened((margins < 0) | _among(marked, evidence)))


def seems_foreign(evidence: Sequence[Evidence], labels: Tensor) -> Tensor:
    return _margins(evidence, labels) < 0


def _margins(evidence: Sequence[Evidence], labels: Tensor) -> Tensor:
    """By how much each image passes its worse test, as a share of the typical lead."""
    likeness = torch.stack([_likeness(each, labels) for each in evidence]).sum(dim=0)
    (best, second), guessed = likeness.topk(2).values.T, likeness.argmax(dim=1)
    directions = class_directions([each.target for each in evidence], likeness.shape[1])
    lead = best - (second + second.mean()) / 2
    tests = [_margin(smoothed(directions, lead, reach), guessed, cut) for reach, cut in _TESTS]
    return torch.stack(tests).amin(dim=0)


def _margin(lead: Tensor, guessed: Tensor, cut: float) -> Tensor:
    # Some classes are harder to see than others, but foreign images can fill a class of their own.
    typical = torch.full_like(lead, float(lead.quantile(_TYPICAL)))
    for label in guessed.unique():
        typical[guessed == label] += lead[guessed == label].quantile(_TYPICAL)
    typical /= 2
    return ((lead - cut * typical) / typical.abs().clamp(min=1e-6)).clamp(-1, 1)


def _mending(
    margins: Tensor, marked: Tensor, known: Tensor, evidence: Sequence[Evidence]
) -> Tensor:
    """What the tests get wrong on the labelled images, they get wrong on their like."""
    wanted = torch.where(
        marked, margins.clamp(max=_MARKED_MARGIN), margins.clamp(min=_KNOWN_MARGIN)
    )
    features, given = torch.cat([each.target for each in evidence], dim=1), marked | known
    unit = standardised(features, *moments(features))
    errors = (wanted - margins)[given]
    return unit @ solve_ridge(unit[given], _PENALTY, unit[given].T @ errors)


def _among(marked: Tensor, evidence: Sequence[Evidence]) -> Tensor:
    """The images of whose nearest others the user has marked most as unknown."""
    if not marked.any() or len(marked) <= _VOTERS:
        return marked
    directions = torch.cat([centred(each.target) for each in evidence], dim=1)
    return 2 * marked[nearest(directions, _VOTERS)[1]].sum(dim=1) > _VOTERS


def _likeness(evidence: Evidence, labels: Tensor) -> Tensor:
    """(images, classes): to each class's nearest source images, and to its name."""
    source, target = centred(evidence.source), centred(evidence.target)
    classes = (source[labels == label] for label in range(int(labels.max()) + 1))
    likeness = _standardised(torch.stack([_nearest(each, target) for each in classes], dim=1))
    if evidence.names is not None:
        trust = trust_in_names(evidence.source, labels, evidence.names)
        logits = evidence.target @ evidence.names.T
        # Some names suit every image. All of that mean would count against frequent classes too.
        logits -= _NAMES_CENTRING * logits.mean(dim=0)
        likeness += _NAMES_WEIGHT * trust * _standardised(logits)
    return likeness


def _nearest(members: Tensor, target: Tensor) -> Tensor:
    count = min(_NEAREST, len(members))
    blocks = ((block @ members.T).topk(count).values for block in target.split(_BLOCK))
    return torch.cat([each.mean(dim=1) for each in blocks])


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std().clamp(min=1e-6)
