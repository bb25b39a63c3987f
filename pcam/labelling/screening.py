"""Which target images are of no source class.

An image of a class resembles that class more than it does the runner-up. A foreign one resembles
its best class only about as much as the others do their second best, so the runners-up show where
foreign images would lie even when there are none.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pcam.data.image_table import FOREIGN, ImageTable
from pcam.encoders.neighbours import nearest, nearest_others
from pcam.labelling.linear import (
    EncoderFeatures,
    moments,
    solve_ridge,
    standardised,
    trust_in_names,
)
from pcam.labelling.propagation import centred, class_directions, smoothed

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


def foreign_chance(encoders: Sequence[EncoderFeatures], table: ImageTable) -> Tensor:
    """From 0 to 1 for each target image, and above one half where it fails a test."""
    margins = _margins(encoders, table.known_labels)
    marked, known = table.target_labels == FOREIGN, table.target_labels >= 0
    if marked.any():
        margins += _mending(margins, marked, known, encoders)
    chance = ((1 - margins) / 2).maximum(_share_marked(marked, encoders)).clamp(max=1)
    return chance.masked_fill(marked, 1).masked_fill(known, 0)


def _margins(encoders: Sequence[EncoderFeatures], labels: Tensor) -> Tensor:
    """By how much each image passes its worse test, as a share of the typical lead."""
    likeness = torch.stack([_likeness(each, labels) for each in encoders]).sum(dim=0)
    (best, second), guessed = likeness.topk(2).values.T, likeness.argmax(dim=1)
    directions = class_directions([each.target for each in encoders], likeness.shape[1])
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
    margins: Tensor, marked: Tensor, known: Tensor, encoders: Sequence[EncoderFeatures]
) -> Tensor:
    """What the tests get wrong on the labelled images, they get wrong on their like."""
    wanted = torch.where(
        marked, margins.clamp(max=_MARKED_MARGIN), margins.clamp(min=_KNOWN_MARGIN)
    )
    features, given = torch.cat([each.target for each in encoders], dim=1), marked | known
    unit = standardised(features, *moments(features))
    errors = (wanted - margins)[given]
    return unit @ solve_ridge(unit[given], _PENALTY, unit[given].T @ errors)


def _share_marked(marked: Tensor, encoders: Sequence[EncoderFeatures]) -> Tensor:
    """The share of each image's nearest others that the user has marked as unknown."""
    if not marked.any() or len(marked) <= _VOTERS:
        return marked.float()
    directions = torch.cat([centred(each.target) for each in encoders], dim=1)
    return marked[nearest_others(directions, _VOTERS).rows].float().mean(dim=1)


def _likeness(encoder: EncoderFeatures, labels: Tensor) -> Tensor:
    """(images, classes): to each class's nearest source images, and to its name."""
    source, target = centred(encoder.source), centred(encoder.target)
    classes = (source[labels == label] for label in range(int(labels.max()) + 1))
    to_nearest = [nearest(target, each, _NEAREST).cosines.mean(dim=1) for each in classes]
    likeness = _standardised(torch.stack(to_nearest, dim=1))
    if encoder.names is not None:
        trust = trust_in_names(encoder.source, labels, encoder.names)
        logits = encoder.target @ encoder.names.T
        # Some names suit every image. All of that mean would count against frequent classes too.
        logits -= _NAMES_CENTRING * logits.mean(dim=0)
        likeness += _NAMES_WEIGHT * trust * _standardised(logits)
    return likeness


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std().clamp(min=1e-6)
