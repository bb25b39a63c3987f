"""The published scores that the benchmark sets beside the verdict."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.metrics.pairwise import cosine_similarity

from benchmarks.choosing import information, left_out, neighbourhood_density

CHANCES = np.random.default_rng(0).dirichlet(np.ones(4), 12)


def test_information_is_the_mean_divergence_from_the_mean_answer():
    expected = np.mean([entropy(row, CHANCES.mean(axis=0)) for row in CHANCES])
    assert information(torch.tensor(CHANCES)) == pytest.approx(expected)


def test_density_leaves_out_each_image_itself():
    others = (np.delete(row, own) for own, row in enumerate(cosine_similarity(CHANCES)))
    expected = np.mean([entropy(softmax(row / 0.05)) for row in others])
    assert neighbourhood_density(torch.tensor(CHANCES)) == pytest.approx(expected)


def test_no_variant_of_a_task_helps_to_choose_its_rule():
    cases = [("a", "whole"), ("a", "small"), ("b", "whole")]
    losses = {"first": [0, 0, 3], "second": [5, 7, 1]}
    found = left_out({rule: dict(zip(cases, row, strict=True)) for rule, row in losses.items()})
    assert found == [5, 7, 3]
