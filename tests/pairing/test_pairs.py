from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pcam.data.batches import LabelledFeatures
from pcam.encoders.neighbours import find_neighbours
from pcam.labelling.refining import corrupt, kmeans_labels
from pcam.pairing import PairingSettings, filter_pairs, make_pairs
from tests.tiny import table_of

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=30)
seeds, counts = st.integers(0, 10**6), st.integers(1, 20)


def problem(seed, sources, targets, classes=4):
    """Source features and labels, target features and probabilities."""
    random = torch.Generator().manual_seed(seed)
    source, target = torch.randn(sources + targets, 5, generator=random).split([sources, targets])
    probabilities = (2 * torch.randn(targets, classes, generator=random)).softmax(dim=1)
    return source, torch.randint(classes, (sources,), generator=random), target, probabilities


def paired(source, labels, target, probabilities, settings):
    table = replace(table_of(labels, len(target)), classes=[""] * probabilities.shape[1])
    return make_pairs(source, LabelledFeatures(target, probabilities), table, settings)


def cosine(a, b):
    return float(a @ b / a.norm() / b.norm())


def literal_kmeans(features, probabilities):
    """PCaM, Eq. 4, then one round with hard labels."""
    units = [row / row.norm() for row in features]

    def assign(weights):
        centres = {
            k: sum(w * unit for w, unit in zip(column, units, strict=True)) / sum(column)
            for k, column in weights.items()
        }
        return [max(centres, key=lambda k: cosine(centres[k], unit)) for unit in units]

    labels = assign({k: probabilities[:, k] for k in set(probabilities.argmax(dim=1).tolist())})
    return assign({k: [float(label == k) for label in labels] for k in set(labels)})


@seeded
@given(seeds, st.integers(2, 20))
def test_weighted_kmeans(seed, count):
    _, _, target, probabilities = problem(seed, 1, count)
    assert kmeans_labels(target, probabilities).tolist() == literal_kmeans(target, probabilities)


def test_kmeans_overrules_an_unsure_classifier():
    target = torch.eye(2)[[0, 0, 0, 1, 1, 1]]
    first = torch.tensor([0.9, 0.9, 0.4, 0.1, 0.1, 0.6])
    labels = kmeans_labels(target, torch.stack([first, 1 - first], dim=1))
    assert labels.tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("quantile", [0, 0.1, 0.5])
def test_both_filters(quantile):
    source, labels, target, probabilities = given = problem(0, 30, 40)
    pairing = paired(*given, PairingSettings(similarity_quantile=quantile))
    pseudo_labels = literal_kmeans(target, probabilities)
    candidates = find_neighbours(source, target).pairs().tolist()
    similarity = [cosine(source[i], target[j]) for i, j in candidates]
    threshold = sorted(similarity)[int(quantile * (len(candidates) - 1))]
    assert pairing.pseudo_labels.tolist() == pseudo_labels
    assert pairing.pairs.tolist() == [
        [i, j]
        for (i, j), value in zip(candidates, similarity, strict=True)
        if labels[i] == pseudo_labels[j] and value >= threshold
    ]


@pytest.mark.parametrize(
    ("agree", "kept", "warning"),
    [
        ([1, 0, 1, 0, 1], [0, 0, 1, 0, 1], None),
        ([1, 1, 0, 0, 0], [1, 1, 0, 0, 0], "No pair passed both filters"),
        ([0, 0, 0, 0, 0], [0, 0, 1, 1, 1], "No pair's labels agree"),
    ],
)
def test_fallbacks(agree, kept, warning, caplog):
    found = filter_pairs(torch.tensor(agree).bool(), torch.linspace(0, 1, 5), 0.5)
    assert found.int().tolist() == kept
    assert [message.split(".")[0] for message in caplog.messages] == [warning] * bool(warning)


def test_a_class_without_a_centre_is_named_and_gets_no_image(caplog):
    features = torch.eye(2)[[0, 0, 1, 1]]
    probabilities = torch.tensor([[0.6, 0.4, 0, 0]] * 2 + [[0, 0.4, 0, 0.6]] * 2)
    labels = torch.tensor([0, 1, 3, 2])
    pairing = paired(features, labels, features, probabilities, PairingSettings())
    assert pairing.pseudo_labels.tolist() == [0, 0, 3, 3]
    assert pairing.pairs.tolist() == [[0, 0], [0, 1], [2, 2], [2, 3]]
    assert "2 of 4 classes got no centre" in caplog.text
    assert "1, 2" in caplog.text


@seeded
@given(seeds, counts, counts, st.integers(1, 6), st.floats(0, 0.99), st.sampled_from([0, 1]))
def test_some_pair_always_remains(seed, sources, targets, classes, quantile, length):
    source, labels, target, probabilities = problem(seed, sources, targets, classes)
    chosen = PairingSettings(similarity_quantile=quantile)
    pairing = paired(length * source, labels, length * target, probabilities, chosen)
    assert len(pairing.pairs) == len(pairing.pairs.unique(dim=0)) > 0
    assert pairing.similarity.abs().max() <= 1 + 1e-6
    assert set(pairing.pseudo_labels.tolist()) <= set(probabilities.argmax(dim=1).tolist())


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_label_noise_moves_exactly_its_share(share):
    labels = torch.arange(50) % 3
    noisy = corrupt(labels, share, 3)
    assert (noisy != labels).sum() == round(50 * share)
    assert set(noisy.tolist()) == {0, 1, 2}
    assert torch.equal(noisy, corrupt(labels, share, 3))
