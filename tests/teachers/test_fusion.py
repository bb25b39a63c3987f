import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional as F

from pcam.labelling.linear import EncoderFeatures, Head, by_evidence, probe, trust_in_names
from pcam.labelling.teacher_head import fit_heads
from tests.tiny import assert_close, table_of

LABELS = torch.tensor([0] * 30 + [1] * 20 + [2] * 10)


def believed(*evidence):
    return fit_heads(evidence, table_of(LABELS, 60)).probabilities


def domain(seed, noise=0.5, shift=0.0):
    features = torch.randn(len(LABELS), 8, generator=torch.Generator().manual_seed(seed)) * noise
    return F.normalize(features + F.one_hot(LABELS, 8) + shift * torch.eye(8)[0])


def test_a_probe_is_scikit_learns_balanced_logistic_regression():
    theirs = LogisticRegression(
        C=1 / (1e-4 * len(LABELS)), class_weight="balanced", tol=1e-8, max_iter=1000
    )
    expected = theirs.fit(domain(0), LABELS).predict_proba(domain(1))
    np.testing.assert_allclose(
        probe(domain(0), LABELS)(domain(1)).softmax(dim=1), expected, atol=5e-3
    )


@pytest.mark.parametrize(("order", "trust"), [([0, 1, 2], 1), ([1, 2, 0], 0), ([0, 1, 5], 0.25)])
def test_names_are_trusted_as_far_as_they_classify_the_source(order, trust):
    source = F.one_hot(LABELS, 8) + 0.1 * torch.eye(8)[0]
    assert trust_in_names(source, LABELS, torch.eye(8)[order]) == pytest.approx(trust, abs=1e-5)


def test_the_fused_head_adds_log_probabilities_and_wrong_names_do_no_harm():
    good, wrong = 10 * torch.eye(8)[:3], 10 * torch.eye(8)[[1, 2, 0]]
    first, second = (
        EncoderFeatures(domain(0), domain(1), None),
        EncoderFeatures(domain(2), domain(3), good),
    )
    trust = trust_in_names(second.source, LABELS, good)
    assert 0 < trust < 1
    total = sum(probe(e.source, LABELS)(e.target).log_softmax(dim=1) for e in (first, second))
    total += trust * (second.target @ good.T).log_softmax(dim=1)
    assert_close(believed(first, second), total.softmax(dim=1))
    assert_close(believed(first._replace(names=wrong)), believed(first))


def test_the_targets_neighbourhoods_mend_a_shift():
    evidence = EncoderFeatures(domain(0, noise=0.15), domain(1, noise=0.15, shift=0.8), None)
    fusion = fit_heads([evidence], table_of(LABELS, 60))
    before, after = (
        int((scores.argmax(dim=1) != LABELS).sum())
        for scores in (fusion.probabilities, fusion.adapted(evidence.target))
    )
    assert (before >= 3, after) == (True, 0)


def test_clusters_that_are_no_classes_do_not_overturn_sure_probes():
    """The target's backgrounds are far stronger than its classes, and one goes with each mostly."""
    labels, random = torch.arange(2).repeat_interleave(12), torch.Generator().manual_seed(0)
    source, target = F.one_hot(labels, 8) + 0.02 * torch.randn(2, 24, 8, generator=random)
    background = torch.where(torch.arange(24) % 3 == 0, 1 - labels, labels)
    target = F.normalize(target + 3 * F.one_hot(4 + background, 8))
    evidence = EncoderFeatures(F.normalize(source), target, None)
    assert (
        fit_heads([evidence], table_of(labels, 24)).adapted(target).argmax(dim=1).tolist()
        == labels.tolist()
    )


def test_a_probe_counts_by_what_each_class_had_to_learn_from():
    head, typical = Head(torch.eye(3), torch.zeros(3)), torch.tensor([4.0, 4, -2])
    assert_close(by_evidence(head, torch.tensor([6, 50, 9]), typical), head)
    weight, bias = by_evidence(head, torch.tensor([6, 50, 1]), typical)
    scale, mean = (3 / (1 + 1 + 6)) ** 0.5, (4 + 4 - 2 / 6) / (2 + 1 / 6)
    assert_close(weight, scale * torch.eye(3))
    assert_close(bias, torch.tensor([0, 0, scale * 5 / 6 * (mean + 2)]))
