"""A method's first pairs, from the task's pseudo-labels."""

import logging

import torch

from pcam.data.batches import LabelledFeatures
from pcam.devices import working_on
from pcam.labelling.pseudo_labels import PseudoLabels
from pcam.pairing import Pairing, PairingSettings, make_pairs
from pcam.steps.extract import TaskFeatures

log = logging.getLogger(__name__)


def pair(
    task: TaskFeatures, labels: PseudoLabels, settings: PairingSettings, device: torch.device
) -> Pairing:
    if task.teachers:
        source, target = task.teachers.side_by_side()
        seen = LabelledFeatures(target, labels.probabilities, propagated=True)
    else:
        source, theirs = task.extracted.source.features, task.extracted.target
        reference = theirs.reference if settings.with_pretrained else None
        seen = LabelledFeatures(theirs.features, labels.probabilities, reference)
    with working_on(device):
        pairing = make_pairs(source, seen, task.table.screened(labels.foreign), settings)
    log.info("Kept %d of %d pairs.", len(pairing.pairs), len(pairing.candidates))
    return pairing
