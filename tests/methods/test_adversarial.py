import math

import pytest
import torch

from pcam.methods.parts.adversarial import (
    Discriminator,
    domain_loss,
    reversal_strength,
    reverse_gradient,
    transferability,
)
from pcam.methods.tvt import self_clustering_loss
from tests.methods import literal
from tests.tiny import assert_close


@pytest.fixture
def logits():
    return (3 * torch.randn(5, 4, generator=torch.Generator().manual_seed(0))).requires_grad_()


@pytest.mark.parametrize("strength", [0.0, 0.3, 1.0])
def test_reversal_keeps_values_and_turns_gradients(logits, strength):
    turned = reverse_gradient(logits, torch.tensor(strength))
    assert torch.equal(turned, logits)
    assert_close(torch.autograd.grad(turned.sin().sum(), logits)[0], -strength * logits.cos())


@pytest.mark.parametrize("progress", [0, 0.0, 0.1, 0.5, 1])
def test_reversal_ramp(progress):
    expected = 2 / (1 + math.exp(-10 * progress)) - 1
    assert reversal_strength(progress).item() == pytest.approx(expected, abs=1e-6)


def test_domain_loss(logits):
    is_source = logits.double().sigmoid()
    expected = -torch.cat([is_source[:2].log(), (1 - is_source[2:]).log()]).mean()
    assert_close(domain_loss(logits, 2), expected.float())


def test_transferability_is_binary_entropy(logits):
    p, scores = logits.double().sigmoid(), transferability(logits)
    assert_close(scores, literal.bits([p, 1 - p]).float())
    assert not scores.requires_grad
    assert_close(transferability(torch.tensor([-1e4, 0, 1e4])), torch.tensor([0.0, 1, 0]))


def test_a_new_discriminator_is_undecided_even_on_large_features_and_still_learns(logits):
    discriminator = Discriminator(4, 16, dropout=0)
    verdicts = discriminator(100 * logits)
    assert_close(transferability(verdicts), torch.ones(5))
    domain_loss(verdicts, 2).backward()
    assert discriminator[-1].weight.grad.any()


def test_self_clustering(logits):
    actual, expected = self_clustering_loss(logits), literal.self_clustering(logits)
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, logits), torch.autograd.grad(expected, logits))


@pytest.mark.parametrize(("labels", "bits"), [([0, 1, 2, 3], -2), ([0, 0, 1, 1], -1), ([2], 0)])
def test_self_clustering_of_certain_predictions(labels, bits):
    logits = (1e3 * torch.eye(4)[labels]).requires_grad_()
    loss = self_clustering_loss(logits)
    assert loss.item() == pytest.approx(bits, abs=1e-3)
    assert torch.autograd.grad(loss, logits)[0].isfinite().all()
