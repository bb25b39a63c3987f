"""What the teachers learn from a few target labels, on made-up features."""

import pytest
import torch
from torch.nn import functional as F

from pcam.data.hints import NO_LABEL, Hints
from pcam.teachers.fusion import Evidence, fuse

SOURCE = torch.arange(4).repeat(15)


def features(looks, seed, extra=0.0):
    spread = 0.15 * torch.randn(len(looks), 32, generator=torch.Generator().manual_seed(seed))
    return F.normalize(F.one_hot(looks, 32) + spread + extra)


def accuracy(target, truth, count, names=None, in_target=True):
    """On the other images, after the first `count` are labelled."""
    source = torch.cat([features(SOURCE, 0), target[:count]])
    given = torch.where(torch.arange(len(truth)) < count, truth, NO_LABEL)
    rows = slice(0 if in_target else count, None)
    hints = Hints(given[rows], None, torch.arange(len(source)) >= len(SOURCE), [])
    labels = torch.cat([SOURCE, truth[:count]])
    head = fuse([Evidence(source, target[rows], names)], labels, hints).adapted
    return float((head(target).argmax(dim=1) == truth)[count:].float().mean())


@pytest.mark.parametrize("in_target", [True, False])
def test_labels_teach_classes_that_look_quite_different_in_the_target(in_target):
    truth = torch.arange(4).repeat(30)
    target = features(truth + 8, 1)
    assert accuracy(target, truth, 0) < 0.6
    assert accuracy(target, truth, 24, in_target=in_target) > 0.9


def test_labels_show_that_names_which_fail_on_the_source_suit_the_target():
    truth = torch.arange(4).repeat(40)
    clutter = 0.8 * torch.randn(160, 32, generator=torch.Generator().manual_seed(2))
    clutter[:, 8:12] = 0
    target, names = features(truth + 8, 1, clutter), 100 * torch.eye(32)[8:12]
    assert accuracy(target, truth, 0, names) < 0.5
    assert accuracy(target, truth, 12, names) > accuracy(target, truth, 12) + 0.2


def test_two_labels_add_a_class_and_cost_the_others_nothing():
    truth = torch.arange(5).repeat(24)
    assert accuracy(features(truth, 1), truth, 10) == 1


def test_labels_that_mean_nothing_are_not_foreseen():
    looks = torch.arange(4).repeat(15)
    target, joined = features(looks, 1), torch.arange(120) >= 60
    evidence = Evidence(torch.cat([features(SOURCE, 0), target]), target, None)
    true, meaningless = (
        fuse([evidence], torch.cat([SOURCE, each]), Hints(each, None, joined, [])).left_out
        for each in (looks, looks.sort().values)
    )
    assert (true > 0.95, meaningless < 0.3) == (True, True)
