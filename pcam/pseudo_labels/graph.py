"""The graph of each image's nearest neighbours in its own domain, and spreading over it."""

import math
from contextlib import suppress

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam.progress import track

_BLOCK = 512
_GROUP = 64
_LEAST_FOR_FAISS = 100_000
_LISTS_SEARCHED = 32
_CLASSES_AT_A_TIME = 128


def neighbour_graph(features: Tensor, neighbours: int) -> Tensor:
    """Sparse D^-1/2 (W + W') D^-1/2, where W holds the cubed cosines of each row's nearest."""
    count, (cosines, columns) = len(features), nearest(features, neighbours)
    edges = torch.stack([torch.arange(count).repeat_interleave(neighbours), columns.flatten()])
    edges, values = torch.cat([edges, edges.flip(0)], dim=1), cosines.clamp(min=0).flatten() ** 3
    values = values.repeat(2)
    scales = torch.zeros(count).index_add(0, edges[0], values).clamp(min=1e-12).rsqrt()
    values = values * scales[edges[0]] * scales[edges[1]]
    with torch.sparse.check_sparse_tensor_invariants():
        return torch.sparse_coo_tensor(edges, values, (count, count)).coalesce()


def spread(graph: Tensor, seeds: Tensor, share: float, hops: int) -> Tensor:
    """At each hop, a row takes `share` from its neighbours and the rest from its seed."""
    (rows, columns), weights = graph.indices(), share * graph.values()
    starts = torch.searchsorted(rows, torch.arange(len(seeds)))
    found, parts = [], seeds.split(_CLASSES_AT_A_TIME, dim=1)  # so that they stay in the cache
    for part in track(parts, "spreading labels", len(parts)):
        reached, kept = part.contiguous(), (1 - share) * part
        for _ in range(hops):
            # The same as a sparse matrix product, and several times as fast.
            reached = F.embedding_bag(
                columns, reached, starts, mode="sum", per_sample_weights=weights
            ).add_(kept)
        found.append(reached)
    joined = torch.cat(found, dim=1)
    return joined / joined.sum(dim=1, keepdim=True)


def nearest(features: Tensor, neighbours: int) -> tuple[Tensor, Tensor]:
    """The cosines and the rows of each row's nearest others."""
    if len(features) >= _LEAST_FOR_FAISS:
        with suppress(ImportError):
            return _nearest_by_faiss(features, neighbours)
    count, found = len(features), []
    padded = F.pad(features, (0, 0, 0, -count % _GROUP))
    starts = range(0, count, _BLOCK)
    for start in track(starts, "finding neighbours", len(starts)):
        similarity = features[start : start + _BLOCK] @ padded.T
        similarity.diagonal(start).fill_(-torch.inf)
        similarity[:, count:] = -torch.inf
        found.append(_greatest(similarity, neighbours))
    cosines, columns = map(torch.cat, zip(*found, strict=True))
    return cosines, columns


def _greatest(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` of each row. They lie in the groups with the greatest maxima, which are quick."""
    groups = values.unflatten(1, (-1, _GROUP))
    best = groups.amax(dim=2).topk(min(count, groups.shape[1])).indices
    columns = (_GROUP * best[:, :, None] + torch.arange(_GROUP)).flatten(1)
    found, places = values.gather(1, columns).topk(count)
    return found, columns.gather(1, places)


def _nearest_by_faiss(features: Tensor, neighbours: int) -> tuple[Tensor, Tensor]:
    """Approximate, as the exact search takes quadratic time."""
    import faiss

    rows, lists = features.contiguous().numpy(), round(math.sqrt(len(features)))
    index = faiss.index_factory(rows.shape[1], f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
    index.train(rows)
    index.add(rows)
    faiss.extract_index_ivf(index).nprobe = _LISTS_SEARCHED
    cosines, columns = map(torch.from_numpy, index.search(rows, neighbours + 1))
    cosines[(columns == torch.arange(len(rows))[:, None]) | (columns < 0)] = -torch.inf
    cosines, places = cosines.topk(neighbours)
    return cosines, columns.gather(1, places).clamp(min=0)
