import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler, normalize

from pcam.data.image_table import FOREIGN, NO_LABEL
from pcam.labelling.given_labels import (
    Labelled,
    ScoresByKind,
    ridge_scores,
    target_moments,
    weighed,
    with_neighbours,
)
from pcam.labelling.linear import moments
from tests.tiny import table_of


def noise(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("count", [1, 5, 20])
def test_the_scores_are_those_of_ridge_regressions_fitted_again_without_each_label(count):
    source = Labelled(noise(0, 30, 8), torch.arange(30) % 3)
    target, labels = 2 + 3 * noise(1, 25, 8), torch.arange(count) % 4
    given, of_target = Labelled(target[:count], labels), moments(target[:22])
    left_out, scores, weight, bias = ridge_scores(source, given, target, 4, of_target)

    theirs = normalize(StandardScaler().fit_transform(source.features))
    ours = normalize(StandardScaler().fit(target[:22]).transform(target))
    wanted = np.eye(4) - 1 / 4
    first = Ridge(1, fit_intercept=False).fit(theirs, wanted[source.labels]).predict(ours)

    def taught_by(rows):
        if not rows:
            return first
        errors = wanted[labels.numpy()[rows]] - first[rows]
        return first + Ridge(0.3, fit_intercept=False).fit(ours[rows], errors).predict(ours)

    np.testing.assert_allclose(scores, taught_by(list(range(count))), atol=1e-4)
    expected = [taught_by([j for j in range(count) if j != i])[i] for i in range(count)]
    np.testing.assert_allclose(left_out, expected, atol=1e-4)
    lengths = np.linalg.norm(StandardScaler().fit(target[:22]).transform(target), axis=1)
    linear = (target @ weight.T + bias).numpy()
    np.testing.assert_allclose(linear, scores.numpy() * lengths[:, None] / 8**0.5, atol=1e-4)


def test_the_targets_moments_have_the_given_images_and_no_foreign_ones():
    source, target = noise(0, 6, 3), noise(1, 4, 3)
    table = table_of(torch.arange(6), torch.tensor([NO_LABEL, *[FOREIGN] * 3]), given=2)
    known = np.concatenate([target[:1], source[4:]])
    expected = known.mean(axis=0), known.std(axis=0)
    np.testing.assert_allclose(target_moments(source, target, table), expected, atol=1e-6)


def test_the_weights_are_the_most_probable_ones():
    given, labels = noise(0, 4, 20, 4), torch.arange(20) % 4
    given[2] += 2 * torch.eye(4)[labels]

    def surprise(weights):
        logits = log_softmax(np.tensordot(weights, given, 1), axis=1)
        prior = (((weights - [0.7, 10, 0, 0]) / [0.5, 5, 0.3, 5]) ** 2).sum() / 2
        return prior - logits[np.arange(20), labels].sum()

    weights = minimize(surprise, np.zeros(4)).x.clip(min=0)
    found = weighed(ScoresByKind(*given), labels)
    np.testing.assert_allclose(found.weights, weights, atol=5e-3)
    chances = np.exp(log_softmax(np.tensordot(weights, given, 1), axis=1))[np.arange(20), labels]
    assert found.left_out == pytest.approx(chances.mean(), abs=1e-3)
    assert weights.argmax() == 2


@pytest.mark.parametrize(("open_classes", "share"), [(1, 0.75), (4, 0.75 * 7 / 12), (8, 0)])
def test_neighbours_count_as_far_as_the_classes_are_narrowed_down(open_classes, share):
    logits = torch.where(torch.arange(64) < open_classes, 0.0, -200.0).expand(5, 64)
    mixed = with_neighbours(
        logits, torch.eye(64)[[63] * 5], Labelled(torch.eye(1), torch.tensor([0]))
    )
    assert mixed[:, 63].tolist() == pytest.approx([share] * 5, abs=1e-5)
    assert mixed.sum(dim=1).tolist() == pytest.approx([1] * 5)


@pytest.mark.parametrize(("agreeing", "share"), [(4, 0.75), (3, 0.75 / 4), (2, 0)])
def test_neighbours_count_if_like_images_were_given_one_label(agreeing, share):
    twins = torch.eye(4).repeat_interleave(2, dim=0)
    labels = torch.tensor([0, 0] * agreeing + [0, 1] * (4 - agreeing))
    mixed = with_neighbours(torch.zeros(1, 2), torch.eye(2)[:1], Labelled(twins, labels))
    assert float(mixed[0, 0] - mixed[0, 1]) == pytest.approx(share, abs=1e-5)
