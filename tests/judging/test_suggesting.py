import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import StandardScaler

from pcam.judging.estimate import random_sample
from pcam.labelling import suggesting
from pcam.labelling.suggesting import Doubts, worth_labelling


def images(count, seed=0):
    random = np.random.default_rng(seed)
    return 100 + random.normal(size=(count, 5)) * [1, 1, 5, 1, 30], Doubts(
        random.random(count), random.random(count) ** 4
    )


def greedy(features, stakes, doubt, rows, count):
    """The definition, by the textbook posterior of a Gaussian process."""
    cosines = cosine_similarity(StandardScaler().fit_transform(features))

    def variance_left(chosen):
        seen = cosines[np.ix_(chosen, chosen)] + np.diag(0.2 / doubt[chosen])
        posterior = cosines - cosines[:, chosen] @ np.linalg.solve(seen, cosines[chosen])
        return posterior.diagonal()[rows] @ stakes[rows]

    chosen = []
    for _ in range(count):
        chosen.append(min(set(rows) - set(chosen), key=lambda i: variance_left([*chosen, i])))
    return chosen


@pytest.mark.parametrize("seed", range(3))
def test_each_image_leaves_the_least_variance(seed):
    (features, doubts), rows = images(50, seed), np.arange(5, 50)
    wide, narrow = doubts
    stakes = wide / wide[rows].sum() + 0.3 * narrow / narrow[rows].sum()
    found = worth_labelling(features, doubts, np.zeros(50, bool), rows, 12)
    assert found.tolist() == greedy(features, stakes, wide, rows, 12)


def test_only_the_most_doubtful_of_a_large_target_are_compared(monkeypatch):
    monkeypatch.setattr(suggesting, "POOL", 20)
    features, (doubt, _) = images(200)
    doubts = Doubts(doubt, doubt)
    found = worth_labelling(features, doubts, np.zeros(200, bool), np.arange(200), 5)
    assert found.tolist() == greedy(features, doubt, doubt, np.argsort(doubt)[-20:], 5)


@pytest.mark.parametrize(("foreign", "expected"), [(0, 0), (10, 2), (60, 5), (95, 15), (100, 20)])
def test_rejected_images_get_a_quarter_unless_nothing_else_is_left(foreign, expected):
    (features, doubts), rejected = images(100), np.arange(100) < foreign
    doubts = Doubts(*(np.where(rejected, 1, each) for each in doubts))
    found = worth_labelling(features, doubts, rejected, np.arange(100), 20)
    assert (len(set(found)), rejected[found].sum()) == (20, expected)


def test_without_doubt_or_difference_no_image_is_taken_twice():
    features = np.ones((6, 4), np.float16)
    doubts = Doubts(np.zeros(6), np.zeros(6))
    found = worth_labelling(features, doubts, np.zeros(6, bool), np.arange(6), 30)
    assert sorted(found) == list(range(6))


def test_a_random_sample_is_uniform_and_grows_by_extension():
    rows = np.arange(10, 20)
    counts = np.bincount(np.concatenate([random_sample(rows, 3, seed) for seed in range(2000)]))
    assert counts[10:] == pytest.approx([600] * 10, abs=80)
    assert random_sample(rows, 6, 0)[:3].tolist() == random_sample(rows, 3, 0).tolist()
