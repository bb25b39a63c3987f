"""The numbers by which labellers are weighed, and the domains' offset."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import cohen_kappa_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from torch.nn import functional as F

from pcam.data.batches import LabelledFeatures
from pcam.labelling.pseudo_labels import PseudoLabels
from pcam.labelling.teacher_head import domain_offset
from pcam.labelling.weighing import agreement, fused, trained_share, with_shares
from pcam.methods.base import Inference
from pcam.methods.parts.target_labels import renewed
from pcam.steps.view_size import explained
from tests.tiny import assert_close


def test_agreement_is_cohens_kappa():
    first, other = np.random.default_rng(0).integers(0, [[4], [5]], (2, 60))
    second = np.where(np.arange(60) < 35, first, other)
    found = agreement(torch.tensor(first), torch.tensor(second))
    assert found == pytest.approx(cohen_kappa_score(first, second), abs=1e-6)
    assert agreement(*torch.zeros(2, 9, dtype=torch.long)) == 0


@pytest.mark.parametrize(
    ("own", "other", "share"),
    [(0.8, 0.5, 0.8), (0.7, 0.5, 0), (0.44, 0.07, 0.44), (1, 0, 0.95), (1, 1, 0), (0.1, -0.2, 0)],
)
def test_it_counts_by_its_steadiness_where_its_odds_are_thrice_the_teachers(own, other, share):
    assert trained_share(own, other) == pytest.approx(share)


def test_fusion_is_a_geometric_mean_and_keeps_the_teachers_foreign_images():
    ours, theirs = torch.tensor([[[0.8, 0.2]], [[0.1, 0.9]]])
    teachers = PseudoLabels(ours, ours, *torch.full((3, 1), 0.7))
    found = fused(teachers, PseudoLabels(theirs, theirs, *torch.zeros(3, 1)), 0.5)
    assert_close(found.probabilities, torch.tensor([[0.4, 0.6]]))
    assert (found.foreign.item(), found.dissent.item()) == (True, 0.5)


def test_offsets_bring_the_classes_to_their_shares():
    logits = 3 * torch.randn(80, 3, generator=torch.Generator().manual_seed(0))
    found = with_shares(logits, shares := torch.tensor([0.7, 0.2, 0.1]))
    assert_close(found.softmax(dim=1).mean(dim=0), shares)
    assert (found - logits).std(dim=0).max() < 1e-5


def test_a_student_that_favours_one_class_cannot_hand_it_all_images():
    truth = torch.arange(20) % 2
    given = LabelledFeatures(torch.eye(20), 0.3 + 0.4 * F.one_hot(truth))
    student = Inference(torch.eye(20), torch.tensor([[6.0, 0]]).expand(20, 2), torch.zeros(20, 4))
    assert torch.equal(renewed(given, student).probabilities.argmax(dim=1), truth)


def test_a_shift_of_unsure_logits_is_halved():
    labels, shift = torch.arange(30) % 3, torch.tensor([1.0, -0.4, -0.6])
    logits = F.one_hot(labels) - 1 / 3
    assert_close(domain_offset(logits, labels, logits + shift), shift / 2)


@pytest.mark.parametrize("counts", [(30, 0, 0), (24, 5, 1)])
def test_uneven_shares_are_no_offset(counts):
    labels, target = torch.arange(30) % 3, torch.arange(3).repeat_interleave(torch.tensor(counts))
    ours, theirs = (15 * (F.one_hot(each, 3) - 1 / 3) for each in (labels, target))
    assert domain_offset(ours, labels, theirs).abs().max() < 1e-3


def test_a_views_score_leaves_each_image_out():
    labels = torch.arange(24) % 3
    features = torch.randn(24, 30, generator=torch.Generator().manual_seed(0)) / 5
    features[:, :3] += F.one_hot(labels)
    wanted, ridge = (F.one_hot(labels) - 1 / 3).numpy(), Ridge(0.3, fit_intercept=False)
    foreseen = cross_val_predict(ridge, features.numpy(), wanted, cv=LeaveOneOut())
    expected = 1 - np.square(foreseen - wanted).sum() / np.square(wanted).sum()
    assert explained(features, labels) == pytest.approx(expected, abs=1e-4)


def test_a_labeller_that_is_as_sure_as_its_smoothing_allows_counts_as_certain():
    smoothed = torch.tensor([[0.925, 0.025, 0.025, 0.025], [0.475, 0.475, 0.025, 0.025]])
    found = fused(*map(PseudoLabels.of_one_model, (torch.full((2, 4), 0.25), smoothed)), 1.0)
    assert_close(found.calibrated, torch.tensor([[1, 0, 0, 0], [0.5, 0.5, 0, 0]]))
