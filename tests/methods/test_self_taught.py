"""The trained labeller's curriculum."""

from dataclasses import replace

import torch
from torch.nn import functional as F

from pcam.data.batches import RoundData
from pcam.data.image_table import FOREIGN
from pcam.methods.base import whole_images
from pcam.methods.parts.self_taught import SelfTaught, evened, surest
from tests.tiny import tiny_vit


def test_the_surest_share_is_taken_within_each_class():
    labels, sureness = torch.tensor([0, 0, 0, 0, 2]), torch.tensor([0.7, 0.9, 0.6, 0.8, 0.1])
    assert surest(labels, sureness, 0.5).tolist() == [1, 3, 4]


def test_rare_classes_repeat_and_absent_ones_stay_absent():
    labels = torch.tensor([0] * 16 + [2] * 4 + [3])
    assert labels[evened(labels, 1.0)].bincount().tolist() == [16, 0, 16, 16]
    assert labels[evened(labels, 0.5)].bincount().tolist() == [16, 0, 8, 4]


def test_it_begins_on_the_source_takes_ever_more_and_heeds_the_given_labels(task):
    labels = task.table.labels.clone()
    labels[18:20] = torch.tensor([FOREIGN, 2])
    task, truth = replace(task, table=replace(task.table, labels=labels)), torch.arange(18) // 6
    method, sizes = SelfTaught(tiny_vit()), []
    seen = whole_images(F.one_hot(truth).float(), 6.0 * F.one_hot(truth))
    drawn = method.prepare(task, None, RoundData())
    for progress in (0.2, 0.45, 0.99):
        method.progress = torch.tensor(progress)
        drawn = method.refresh(task, None, drawn, seen)
        sizes.append(len(drawn.target_rows.unique()))
    assert 0 == sizes[0] < sizes[1] < sizes[2] == 17 and 0 not in drawn.target_rows
    assert drawn.pseudo_labels.tolist() == [FOREIGN, 2, *truth[2:].tolist()]
