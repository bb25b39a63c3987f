"""The teachers' labels on real features. No figure may fall more than half a point.

PCAM_DATA names the folder of the data sets, with their features in DINOv2-B and SigLIP.
"""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from benchmarks.tasks import TASKS
from pcam.labelling.linear import EncoderFeatures
from pcam.labelling.teacher_head import fit_heads
from tests.tiny import table_of

DATA = Path(os.environ.get("PCAM_DATA", ""))
ENCODERS = ("dinov2_base", "siglip")
SIGLIP_SCALE = 117.33
EVERYDAY = dict(zip(TASKS["quick"], [90.5, 99.5, 99.1, 93.4, 98.6, 94.8, 46.0], strict=True))
SPECIALISED = {
    "digits": 62.5,
    "hands": 81.7,
    "signs": 82.6,
    "blood": 69.6,
    "steel": 48.8,
    "solar": 77.9,
}

pytestmark = pytest.mark.skipif(
    "PCAM_DATA" not in os.environ, reason="PCAM_DATA does not name the folder of the data sets"
)


def unit(rows):
    return F.normalize(torch.from_numpy(rows).float(), dim=1)


def listed(name):
    """Each encoder's features and the labels. A list of known classes is a part of another."""
    stored = np.load(DATA / "features" / f"{Path(name).stem.removesuffix('_known')}.npz")
    with (DATA / name).open(newline="") as file:
        rows = np.isin(stored["label"], [row["label"] for row in csv.DictReader(file)])
    return [unit(stored[each][rows]) for each in ENCODERS], stored["label"][rows]


def accuracy(source, target, classes, names):
    (of_source, labels), (of_target, truth) = source, target
    labels, truth = (torch.tensor([classes.index(e) for e in each]) for each in (labels, truth))
    head = fit_heads(
        [*map(EncoderFeatures, of_source, of_target, [None, names])], table_of(labels, len(truth))
    ).adapted
    return 100 * float((head(torch.cat(of_target, dim=1)).argmax(dim=1) == truth).float().mean())


@pytest.mark.parametrize("task", EVERYDAY, ids=lambda task: Path(task[1]).stem)
def test_an_everyday_task_keeps_its_accuracy(task):
    source, target = map(listed, task)
    classes, texts = sorted(set(source[1])), np.load(DATA / "features/class_names.npz")
    names = SIGLIP_SCALE * unit(np.stack([texts[name] for name in classes]))
    assert accuracy(source, target, classes, names) >= EVERYDAY[task] - 0.5


@pytest.mark.parametrize("task", SPECIALISED)
def test_a_specialised_task_keeps_its_accuracy(task):
    stored = np.load(DATA / "specialised" / task / "features.npz")
    parts, labels, _ = np.array([path.split("/") for path in stored["path"]]).T
    source, target = (
        ([unit(stored[each][parts == part]) for each in ENCODERS], labels[parts == part])
        for part in ("source", "target")
    )
    found = accuracy(source, target, [*stored["classes"]], torch.from_numpy(stored["names"]))
    assert found >= SPECIALISED[task] - 0.5
