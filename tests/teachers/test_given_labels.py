"""What the teachers learn from a few target labels, on made-up features."""

import pytest
import torch
from torch.nn import functional as F

from pcam.data.image_table import FOREIGN, NO_LABEL
from pcam.labelling.linear import EncoderFeatures
from pcam.labelling.teacher_head import fit_heads
from tests.tiny import table_of

SOURCE = torch.arange(4).repeat(15)


def features(looks, seed, extra=0.0):
    spread = 0.15 * torch.randn(len(looks), 32, generator=torch.Generator().manual_seed(seed))
    return F.normalize(F.one_hot(looks, 32) + spread + extra)


def accuracy(target, truth, count, names=None, in_target=True):
    """On the other images, after the first `count` are labelled."""
    source = torch.cat([features(SOURCE, 0), target[:count]])
    given = torch.where(torch.arange(len(truth)) < count, truth, NO_LABEL)
    rows = slice(0 if in_target else count, None)
    table = table_of(torch.cat([SOURCE, truth[:count]]), given[rows], count)
    head = fit_heads([EncoderFeatures(source, target[rows], names)], table).adapted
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
    target = features(looks, 1)
    evidence = EncoderFeatures(torch.cat([features(SOURCE, 0), target]), target, None)
    true, meaningless = (
        fit_heads([evidence], table_of(torch.cat([SOURCE, each]), each, 60)).left_out
        for each in (looks, looks.sort().values)
    )
    assert (true > 0.95, meaningless < 0.3) == (True, True)


def with_patches(target, truth, fine_source, fine_target, count=24, foreign=None):
    """The fusion, and its logits for the target, after the first `count` are labelled."""
    given = torch.where(torch.arange(len(truth)) < count, truth, NO_LABEL)
    given = given if foreign is None else given.masked_fill(foreign, FOREIGN)
    evidence = EncoderFeatures(torch.cat([features(SOURCE, 0), target[:count]]), target, None)
    patches = EncoderFeatures(torch.cat([fine_source, fine_target[:count]]), fine_target, None)
    fusion = fit_heads(
        [evidence], table_of(torch.cat([SOURCE, truth[:count]]), given, count), patches
    )
    return fusion, fusion.adapted(torch.cat([target, fine_target], dim=1))


def test_labels_show_that_the_patches_see_what_the_teachers_do_not():
    truth = torch.arange(4).repeat(30)
    blind, fine = features(torch.full_like(truth, 9), 1), (features(SOURCE, 2), features(truth, 3))
    fusion, logits = with_patches(blind, truth, *fine)
    assert accuracy(blind, truth, 24) < 0.5
    assert (logits.argmax(dim=1) == truth).float().mean() > 0.9
    assert fusion.probabilities[torch.arange(120), truth][24:].mean() > 0.7


def test_patches_that_mislead_cost_nothing():
    truth, backgrounds = torch.arange(4).repeat(30), torch.arange(120) // 4 % 4
    fine = features(SOURCE, 2), features(backgrounds, 3)
    _, logits = with_patches(features(truth, 1), truth, *fine)
    assert logits.argmax(dim=1).tolist() == truth.tolist()


def test_the_head_takes_the_targets_patches_as_they_come_whatever_their_style():
    truth = torch.arange(4).repeat(30)
    target, theirs, ours = features(truth // 2, 1), features(SOURCE, 2), features(truth, 3)
    scale = torch.linspace(0.5, 8, 32)
    _, plain = with_patches(target, truth, theirs, ours)
    _, restyled = with_patches(target, truth, 3 * theirs + 1, scale * ours - 7)
    torch.testing.assert_close(restyled.softmax(dim=1), plain.softmax(dim=1), atol=0.02, rtol=0)


def test_the_patches_of_foreign_images_change_no_other_answer():
    truth, foreign = torch.arange(4).repeat(30), torch.arange(120) >= 100
    target, theirs, ours = features(truth // 2, 1), features(SOURCE, 2), features(truth, 3)
    plain, strange = (
        with_patches(target, truth, theirs, each, foreign=foreign)[1][:100].softmax(dim=1)
        for each in (ours, ours + 9 * foreign[:, None])
    )
    torch.testing.assert_close(strange, plain, atol=0.02, rtol=0)


def test_what_the_labels_teach_holds_on_new_images():
    truth, style = torch.arange(4).repeat(10), torch.linspace(-2, 2, 32)
    theirs, ours = features(SOURCE, 2), features(truth, 3) + style
    fusion, _ = with_patches(features(truth // 2, 1), truth, theirs, ours, count=12)
    new = torch.cat([features(truth // 2, 5), features(truth, 6) + style], dim=1)
    assert (fusion.adapted(new).argmax(dim=1) == truth).float().mean() > 0.9


@pytest.mark.parametrize("rows", [[0], [0] * 12, [0, 1, 2]])
def test_labels_from_outside_a_tiny_target_still_give_a_good_head(rows):
    truth = torch.arange(4).repeat(5)
    whole, fine = (
        EncoderFeatures(
            torch.cat([features(SOURCE, seed), features(truth, seed + 1)]),
            features(truth, seed + 2)[rows],
            None,
        )
        for seed in (0, 3)
    )
    head = fit_heads([whole], table_of(torch.cat([SOURCE, truth]), len(rows), 20), fine).adapted
    new = torch.cat([features(truth, 6), features(truth, 7)], dim=1)
    assert (head(new).argmax(dim=1) == truth).float().mean() >= 0.95
