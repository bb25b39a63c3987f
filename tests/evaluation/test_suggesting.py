import numpy as np
import pytest

from pcam.evaluation import suggesting
from pcam.evaluation.suggesting import centred_directions, random_sample, worth_labelling


def images(count, seed=0):
    random = np.random.default_rng(seed)
    return centred_directions(random.normal(size=(count, 5))), random.random(count)


def greedy(directions, doubt, rows, count):
    """The definition, written out."""

    def coverage(chosen):
        return sum(
            doubt[j] ** 2 * max(max(0, directions[i] @ directions[j]) ** 4 for i in chosen)
            for j in rows
        )

    chosen = []
    for _ in range(count):
        chosen.append(max(set(rows) - set(chosen), key=lambda i: coverage([*chosen, i])))
    return chosen


@pytest.mark.parametrize("seed", range(3))
def test_each_image_adds_the_most_coverage(seed):
    (directions, doubt), rows = images(50, seed), np.arange(5, 50)
    found = worth_labelling(directions, doubt, np.zeros(50, bool), rows, 8)
    assert found.tolist() == greedy(directions, doubt, rows, 8)


def test_only_the_most_doubtful_of_a_large_target_are_compared(monkeypatch):
    monkeypatch.setattr(suggesting, "POOL", 20)
    directions, doubt = images(200)
    found = worth_labelling(directions, doubt, np.zeros(200, bool), np.arange(200), 5)
    assert found.tolist() == greedy(directions, doubt, np.argsort(doubt)[-20:], 5)


@pytest.mark.parametrize(("foreign", "expected"), [(0, 0), (10, 2), (60, 5), (95, 15), (100, 20)])
def test_rejected_images_get_a_quarter_unless_nothing_else_is_left(foreign, expected):
    (directions, doubt), rejected = images(100), np.arange(100) < foreign
    found = worth_labelling(directions, np.where(rejected, 1, doubt), rejected, np.arange(100), 20)
    assert (len(set(found)), rejected[found].sum()) == (20, expected)


def test_without_doubt_or_difference_no_image_is_taken_twice():
    directions = centred_directions(np.ones((6, 4), np.float16))
    found = worth_labelling(directions, np.zeros(6), np.zeros(6, bool), np.arange(6), 30)
    assert sorted(found) == list(range(6))


def test_directions_ignore_what_all_images_share():
    directions = centred_directions(np.array([[100.0, 1], [100, -1], [100, 3], [100, -3]]))
    assert directions.tolist() == [[0, 1], [0, -1], [0, 1], [0, -1]]


def test_a_random_sample_is_uniform_and_grows_by_extension():
    rows = np.arange(10, 20)
    counts = np.bincount(np.concatenate([random_sample(rows, 3, seed) for seed in range(2000)]))
    assert counts[10:] == pytest.approx([600] * 10, abs=80)
    assert random_sample(rows, 6, 0)[:3].tolist() == random_sample(rows, 3, 0).tolist()
