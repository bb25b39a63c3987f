import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from pcam.data.batches import LabelledFeatures
from pcam.encoders import neighbours as search
from pcam.errors import UserError
from pcam.labelling import propagation
from pcam.labelling.propagation import (
    balanced,
    main_directions,
    neighbour_graph,
    propagated_labels,
    spread,
)
from pcam.labelling.refining import LabelSettings, class_labels
from pcam.pairing import PairingSettings, make_pairs
from pcam.settings import parse
from tests.tiny import table_of


def blobs(sizes, noise=0.25, seed=0):
    """A cluster for each class, all shifted as a domain is."""
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    scatter = torch.randn(len(labels), 40, generator=torch.Generator().manual_seed(seed))
    return torch.eye(40)[labels] * 2 + noise * scatter + 1, labels


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def dense_graph(features, neighbours):
    weights = np.zeros((len(features),) * 2)
    for i, row in enumerate(features @ features.T):
        for j in [j for j in np.argsort(-row) if j != i][:neighbours]:
            weights[i, j] += max(row[j], 0) ** 3
            weights[j, i] += max(row[j], 0) ** 3
    return weights / np.sqrt(np.outer(weights.sum(1), weights.sum(1)))


def test_the_sparse_graph_equals_a_dense_one_across_blocks(monkeypatch):
    monkeypatch.setattr(search, "_QUERIES_AT_A_TIME", 7)
    features = F.normalize(blobs([10, 13])[0])
    expected = dense_graph(features.double().numpy(), 4)
    assert neighbour_graph(features, 4).to_dense().numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("count", [640, 1000])
def test_neighbours_found_by_groups_of_columns_are_the_nearest(count):
    features = F.normalize(blobs([count // 2] * 2)[0])
    expected = dense_graph(features.double().numpy(), 4)
    assert np.abs(neighbour_graph(features, 4).to_dense().numpy() - expected).max() < 1e-5


def test_a_large_target_gets_nearly_the_same_graph_from_faiss_and_the_same_without(monkeypatch):
    features = F.normalize(blobs([100] * 30)[0] - 1)
    exact = neighbour_graph(features, 4).to_dense()
    monkeypatch.setattr(search, "_LEAST_FOR_AN_APPROXIMATE_GRAPH", 3000)
    monkeypatch.setattr(search, "_LEAST_FOR_LISTS", 3000)
    found = neighbour_graph(features, 4).to_dense()
    assert 0.9 < (found[exact > 0] > 0).float().mean() < 1
    assert not found.diagonal().any()
    monkeypatch.setitem(sys.modules, "faiss", None)
    assert torch.equal(neighbour_graph(features, 4).to_dense(), exact)


def test_spreading_in_blocks_of_classes_equals_the_dense_iteration(monkeypatch):
    monkeypatch.setattr(propagation, "_CLASSES_AT_A_TIME", 3)
    features = F.normalize(blobs([10, 13])[0])
    seeds, dense = features[:, :7].softmax(dim=1), dense_graph(features.double().numpy(), 4)
    expected = seeds.numpy()
    for _ in range(5):
        expected = 0.7 * dense @ expected + 0.3 * seeds.numpy()
    found = spread(neighbour_graph(features, 4), seeds, 0.7, 5).numpy()
    assert found == pytest.approx(expected / expected.sum(axis=1, keepdims=True), abs=1e-6)


def test_labels_equal_a_dense_calculation():
    features, labels = blobs([30, 20, 25], noise=1.0)
    probabilities = (F.one_hot(labels) + features[:, 10:13]).softmax(dim=1)
    rows, p = unit(features.double().numpy()), probabilities.numpy()
    left, values, _ = np.linalg.svd(unit(rows - rows.mean(axis=0)), full_matrices=False)
    rows = unit(left[:, :48] * np.sqrt(values[:48]))
    graph = dense_graph(rows, 10)
    powers = [np.linalg.matrix_power(0.96 * graph, hops) for hops in range(101)]
    for _ in range(3):
        seeds = np.exp(rows @ unit(p.T @ rows).T / 0.035) * (p.mean(axis=0) + 1e-4) ** 2
        p = (powers[100] + 0.04 * sum(powers[:100])) @ (seeds / seeds.sum(axis=1, keepdims=True))
        p /= p.sum(axis=1, keepdims=True)
    assert propagated_labels(features, probabilities, 2).tolist() == p.argmax(axis=1).tolist()


def test_unequal_classes_keep_their_sizes_and_an_unpredicted_one_returns():
    features, labels = blobs([80, 30, 15])
    probabilities = torch.tensor([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.5, 0.1, 0.4]])[labels]
    assert propagated_labels(features, probabilities).tolist() == labels.tolist()


def test_the_prior_keeps_absent_classes_from_splitting_the_others():
    features, labels = blobs([60, 60], noise=0.3)
    probabilities = F.pad(4.0 * F.one_hot(labels), (0, 3)).add(features[:, 10:15]).softmax(dim=1)
    found = [propagated_labels(features, probabilities, weight) for weight in (0, 1.25)]
    assert [each.equal(labels) for each in found] == [False, True]


def test_balancing_only_rescales_classes_until_they_are_equal():
    before = (blobs([30, 6, 4])[0][:, :3]).softmax(dim=1)
    after = balanced(before)
    assert after.sum(dim=0).tolist() == pytest.approx([40 / 3] * 3, abs=1e-3)
    assert after.sum(dim=1).tolist() == pytest.approx([1] * 40)
    assert torch.linalg.matrix_rank(after / before, rtol=1e-4) == 1


def test_equal_classes_need_propagation():
    with pytest.raises(UserError, match="needs `labels: propagation`"):
        parse(LabelSettings, {"equal_classes": True})


@pytest.mark.parametrize("count", [1, 10, 11, 30])
def test_identical_images_keep_one_label(count):
    probabilities = torch.tensor([0.9, 0.1, 0.0]).expand(count, 3)
    assert propagated_labels(torch.ones(count, 8), probabilities).tolist() == [0] * count


def test_pretrained_features_restore_what_the_model_has_merged():
    pretrained, labels = blobs([20, 20, 20], noise=0.1)
    merged = pretrained.clone()
    merged[:, 1], merged[:, 2] = pretrained[:, 1] + pretrained[:, 2], 0
    seen = LabelledFeatures(merged, F.one_hot(labels).float(), pretrained)
    found = [
        class_labels(seen, table_of(labels, 60), LabelSettings(with_pretrained=joined))
        for joined in (False, True)
    ]
    assert [each.equal(labels) for each in found] == [False, True]


def test_every_target_gets_the_nearest_source_of_its_pseudo_class():
    (source, source_labels), (target, labels) = blobs([9, 9, 9]), blobs([20, 0, 7], seed=1)
    settings = PairingSettings(pairs="every_target")
    pairing = make_pairs(
        source,
        LabelledFeatures(target, F.one_hot(labels).float()),
        table_of(source_labels, 27),
        settings,
    )
    rows = [unit(unit(f.numpy()) - unit(f.numpy()).mean(axis=0)) for f in (source, target)]
    similarity = np.where(source_labels[:, None] == labels, rows[0] @ rows[1].T, -9)
    assert pairing.pairs.tolist() == [[i, j] for j, i in enumerate(similarity.argmax(axis=0))]


@pytest.mark.parametrize(("distinct", "copies"), [(60, 1), (30, 1), (5, 1), (3, 10)])
def test_main_directions_are_the_singular_vectors_of_few_images_or_many(distinct, copies):
    features = np.random.default_rng(0).normal(size=(distinct, 40)).repeat(copies, axis=0)
    left, values, _ = np.linalg.svd(features, full_matrices=False)
    expected = left[:, :8] * values[:8] ** 0.5
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    found = main_directions(torch.tensor(features, dtype=torch.float32), 8)
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-4)
