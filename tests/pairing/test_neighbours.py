import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

import pcam
from pcam.encoders import neighbours
from pcam.encoders.neighbours import find_neighbours, pair_similarity
from pcam.errors import UserError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
seeds, counts = st.integers(0, 10**6), st.integers(1, 30)


def features(seed, *counts):
    """Of very different lengths, so that a plain inner product would choose otherwise."""
    random = np.random.default_rng(seed)
    arrays = [random.normal(size=(n, 6)) * 10 ** random.uniform(-2, 2, (n, 1)) for n in counts]
    return [array.astype(np.float32) for array in arrays]


def cosines(source, target):
    source, target = (a / np.linalg.norm(a, axis=1, keepdims=True) for a in (source, target))
    return source @ target.T


def dense_pairs(source, target):
    matrix = cosines(source, target)
    forward = {(i, int(row.argmax())) for i, row in enumerate(matrix)}
    backward = {(int(column.argmax()), j) for j, column in enumerate(matrix.T)}
    return sorted(map(list, forward | backward))


@seeded
@given(seeds, counts, counts, st.integers(2, 40))
def test_blocks_of_any_size_equal_the_dense_matrix(seed, sources, targets, block):
    source, target = features(seed, sources, targets)
    tensors = torch.from_numpy(source), torch.from_numpy(target)
    pairs = find_neighbours(*tensors, block).pairs()
    assert pairs.tolist() == dense_pairs(source, target)
    expected = cosines(source, target)[*pairs.T.numpy()]
    assert pair_similarity(*tensors, pairs).numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("block", [64, 100, 128, 2048])
def test_the_first_of_equal_neighbours_wins_across_groups_and_blocks(block):
    random = torch.Generator().manual_seed(0)
    # Signs of 16 channels have exact cosines, and many of them tie.
    source, target = (torch.randn(n, 16, generator=random).sign() for n in (333, 256))
    found, matrix = find_neighbours(source, target, block), (source @ target.T).numpy()
    assert found.of_source.tolist() == matrix.argmax(axis=1).tolist()
    assert found.of_target.tolist() == matrix.argmax(axis=0).tolist()


@seeded
@given(seeds, counts, counts)
def test_pairs_cover_both_domains_and_are_symmetric(seed, sources, targets):
    source, target = features(seed, sources, targets)
    pairs = pcam.nearest_pairs(source, target)
    assert (set(pairs[:, 0]), set(pairs[:, 1])) == (set(range(sources)), set(range(targets)))
    assert len(pairs) < sources + targets  # the nearest pair of all is mutual
    assert sorted(pcam.nearest_pairs(target, source)[:, ::-1].tolist()) == pairs.tolist()


@pytest.mark.parametrize("count", [1, 3, 200])
def test_the_nearest_few_are_those_of_the_dense_matrix(count):
    queries, candidates = (F.normalize(torch.from_numpy(each)) for each in features(0, 600, 150))
    expected = np.argsort(-(queries @ candidates.T).numpy(), axis=1)[:, : min(count, 5)]
    for search in (neighbours.nearest, neighbours.nearest_by_faiss):
        assert search(queries, candidates, count).rows[:, :5].tolist() == expected.tolist()


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("spread", [0.5, 50])
def test_an_index_searches_as_many_lists_as_its_features_need(spread, count, monkeypatch, caplog):
    caplog.set_level("INFO", "pcam")
    searched, search = [], neighbours._search_lists
    monkeypatch.setattr(neighbours, "_CHUNK", 700)
    monkeypatch.setattr(neighbours, "_search_lists", lambda *a: searched.append(a) or search(*a))
    random = torch.Generator().manual_seed(0)
    centres = torch.randn(40, 24, generator=random)
    source, target = (
        centres[torch.arange(images) % 40] + spread * torch.randn(images, 24, generator=random)
        for images in (5000, 1500)
    )
    found = neighbours.nearest_by_faiss(target, source, count).rows
    exact = (F.normalize(target) @ F.normalize(source).T).topk(count).indices
    recall = (found[:, :, None] == exact[:, None]).any(dim=2).float().mean().item()
    assert recall > 0.95
    assert caplog.records[-1].args[0] == pytest.approx(100 * recall, abs=2.5)
    index, _, index.nprobe, _ = searched[0]
    assert (index.nprobe < index.nlist / 4) == (spread < 1)
    assert found[:, 0].tolist() == index.search(F.normalize(target).numpy(), 1)[1][:, 0].tolist()


@pytest.mark.parametrize("block", [1, 2, 8])
def test_the_first_of_equals_wins(block):
    found = find_neighbours(torch.eye(2)[[0, 0, 1]], torch.eye(2)[[1, 0, 0, 1]], block)
    assert (found.of_source.tolist(), found.of_target.tolist()) == ([1, 1, 0], [2, 0, 0, 2])


def test_a_row_of_zeros_attracts_nothing_that_has_a_match():
    assert pcam.nearest_pairs([[0, 0], [1, 0]], [[0, 0], [2, 1]]).tolist() == [[0, 0], [1, 1]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        torch.from_numpy,
        lambda array: array.astype(np.float64),
        lambda array: array[:, ::-1],
        lambda array: np.broadcast_to(array, array.shape),  # read-only, as from a memory map
    ],
)
def test_array_forms_are_read_and_left_alone(form):
    source, target = features(1, 9, 7)
    pairs = pcam.nearest_pairs(form(source), form(target))
    assert (pairs.dtype, pairs.tolist()) == (np.int64, dense_pairs(source, target))
    np.testing.assert_array_equal(np.vstack([source, target]), np.vstack(features(1, 9, 7)))


def test_an_empty_domain_has_no_pairs():
    assert pcam.nearest_pairs(np.ones((0, 2)), np.ones((3, 2))).shape == (0, 2)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([1, 2], "one width"),
        ([[1, 2, 3]], "one width"),
        ([[1, np.nan]], "NaN"),
        ([[1, np.inf]], "NaN"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(UserError, match=message):
        pcam.nearest_pairs(source, [[1, 2]])


@pytest.mark.parametrize("on_amd", [False, True])
def test_each_maker_of_cpus_gets_the_nearest(on_amd, monkeypatch):
    monkeypatch.setattr("pcam.encoders.neighbours._ON_AMD", on_amd)
    source, target = torch.randn(2, 50, 8, generator=torch.Generator().manual_seed(0))
    cosines = torch.cosine_similarity(source[:, None].double(), target.double(), dim=2)
    found = find_neighbours(source, target, block=16)
    assert torch.equal(found.of_source, cosines.argmax(dim=1))
    assert torch.equal(found.of_target, cosines.argmax(dim=0))
