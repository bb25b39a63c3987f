"""The numbers behind rejection, drift, comparisons and audits, against other calculations."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge
from torch.nn import functional as F

from pcam.familiar.classes import DistanceLimit, KnownClasses
from pcam.familiar.drift import DriftWatch
from pcam.familiar.looks import looks_of
from pcam.familiar.packed_array import PackedArray
from pcam.familiar.summary import TargetSummary, left_out
from pcam.judging.comparison import Answered, compare_answers, paired
from pcam.judging.seen_images import SeenImages
from pcam.labelling.wrong_labels import left_out_scores, wrong_labels


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def domain(count, shares=(1, 1, 1)):
    labels = torch.tensor(shares).float().multinomial(count, replacement=True)
    return 4 * F.one_hot(labels, 16) + torch.randn(count, 16) * torch.linspace(0.2, 1, 16), labels


def test_the_distance_is_mahalanobis_with_a_shrunk_covariance():
    (ours, labels), (theirs, guesses), new = domain(60), domain(90), domain(20)[0]
    found = KnownClasses.fit((ours, labels), (theirs, guesses)).distances(new)
    ours, theirs, new = (F.normalize(each).numpy() for each in (ours, theirs, new))
    before = np.stack([ours[labels == c].mean(axis=0) for c in range(3)])
    centres = np.stack(
        [np.vstack([theirs[guesses == c], before[[c, c]]]).mean(0) for c in range(3)]
    )
    residuals = np.vstack([ours - before[labels], theirs - centres[guesses]])
    spread = residuals.T @ residuals
    inverse = np.linalg.inv(np.eye(16) + spread / np.trace(spread) * 16)
    np.testing.assert_allclose(
        found, cdist(new, centres, "mahalanobis", VI=inverse).min(1), atol=2e-3
    )


@pytest.mark.parametrize(("share", "count"), [(0.05, 12), (0.05, 50), (0.01, 50), (0.2, 200)])
def test_a_limit_loses_the_share_that_was_asked_for(share, count):
    limits = [DistanceLimit.losing(share, torch.empty(count).exponential_()) for _ in range(1500)]
    assert np.mean([np.exp(-each.distance) for each in limits]) == pytest.approx(share, rel=0.15)


def pixels(count):
    return 0.5 * torch.rand(count, 3, 8, 8) + 0.5 * torch.rand(count, 3, 1, 1)


def summary():
    source, target, rows = domain(60), domain(200), torch.arange(200)
    residuals, distances = left_out(source, target, rows, rows[:50])
    return TargetSummary(
        classes=KnownClasses.fit(source, target),
        distances=PackedArray.of(distances),
        residual=PackedArray.of(residuals.mean(dim=0)),
        counts=target[1].bincount().tolist(),
        looks=PackedArray.of(looks_of(pixels(200))),
        looks_answers=target[1].tolist(),
    )


def watched(known, images, features, labels):
    watch = DriftWatch(known, ["a", "b", "c"])
    for batch in zip(
        images.split(32), features.split(32), F.one_hot(labels, 3).split(32), strict=True
    ):
        watch(*batch)
    return watch.result()


def test_at_most_one_in_twenty_unchanged_sets_raises_an_alarm():
    assert sum(watched(summary(), pixels(100), *domain(100)).drifted for _ in range(200)) <= 10


def test_each_kind_of_change_is_named():
    known, (features, labels) = summary(), domain(100)
    dark = watched(known, pixels(100) - 0.2, features, labels)
    assert dark.reasons == ["Their look has changed: they are darker."]
    assert watched(known, pixels(100), features + torch.eye(16)[5], labels).changed[0] == "look"
    skewed = watched(known, pixels(100), *domain(100, (6, 1, 1)))
    assert skewed.changed == ["shares"]
    assert "most of all 'a' from" in skewed.reasons[0]
    features[:40] = torch.randn(40, 16)
    assert "foreign" in watched(known, pixels(100), features, labels).changed


@pytest.mark.parametrize(
    ("lost", "won", "count"), [(0.1, 0.1, 30), (0.12, 0.02, 100), (0.01, 0, 300)]
)
def test_the_interval_of_a_difference_holds_it(lost, won, count):
    kinds = np.random.default_rng(0).choice(3, (1000, count), p=[lost, won, 1 - lost - won])
    found = [paired(each != 1, each != 0) for each in kinds]
    assert np.mean([each.low <= 100 * (won - lost) <= each.high for each in found]) >= 0.935


def test_it_takes_six_losses_without_a_win_as_in_mcnemars_exact_test():
    assert [paired(np.ones(200, bool), np.arange(200) >= n).worse for n in (5, 6)] == [False, True]


def answered(classes, answers, given=""):
    return Answered([*classes], SeenImages(given, ""), dict(zip("12345", answers, strict=True)))


def test_models_are_compared_by_names_on_images_that_neither_has_learnt():
    labels = dict(zip("12345", ["a", "b", "c", "other", "a"], strict=True))
    old = answered("abc", [0, 1, 2, 0, 0])
    found = compare_answers(old, answered("ba", [1, 0, 0, 0, 0], given="5"), labels)
    assert (found.images, found.only_old_right, found.only_new_right) == (3, 1, 0)
    # To call a class that it has lost unknown is wrong, and a foreign image right.
    found = compare_answers(old, answered("ba", [1, 0, 2, 2, 1]), labels)
    assert (found.images, found.only_old_right, found.only_new_right) == (5, 1, 1)
    assert compare_answers(old, old, dict.fromkeys("12345", "other")) is None


def test_left_out_scores_are_those_of_a_fit_without_each_image():
    features, labels = domain(30)
    padded, found = F.pad(features, (0, 1), value=1.0), left_out_scores(features, labels)
    for row, others in enumerate(~torch.eye(30, dtype=torch.bool)):
        ridge = Ridge(0.3, fit_intercept=False).fit(padded[others], F.one_hot(labels)[others])
        np.testing.assert_allclose(found[row], ridge.predict(padded[[row]])[0], atol=1e-3)


def test_swapped_labels_are_listed_but_not_a_class_too_small_to_judge():
    features, labels = domain(100)
    assert not len(wrong_labels([features], labels).rows)
    given = torch.cat([(labels[:8] + 1) % 3, labels[8:99], torch.tensor([3])])
    rows, scores = wrong_labels([features], given)
    assert sorted(rows.tolist()) == [*range(8)]
    assert torch.equal(scores.argmax(dim=1), labels[rows])
