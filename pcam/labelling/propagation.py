"""Pseudo-labels that follow the target's own neighbourhoods."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam.devices import working_device
from pcam.encoders.neighbours import nearest_others
from pcam.progress import track

_ROUNDS = 3
_NEIGHBOURS = 10
_DIRECTIONS = 48
_TEMPERATURE = 0.035
_SPREAD = 0.96
_HOPS = 100
_ANCHORED_TEMPERATURE, _ANCHORED_SPREAD, _ANCHORED_HOPS = 0.07, 0.5, 20
_CLOSE_NEIGHBOURS, _CLOSE_SPREAD = 7, 0.6
_RARITY_WEIGHT = 4
_MOST_EXPECTED_LOSS = 0.15
_SINKHORN_STEPS = 30
_CLASSES_AT_A_TIME = 128


def propagated_labels(
    features: Tensor, probabilities: Tensor, prior_weight: float = 0.0, equal_classes: bool = False
) -> Tensor:
    """Soft class centres seed label propagation (Zhou et al., NeurIPS 2003), three times over.

    Every class keeps a centre, so one that the classifier never predicts can come back. The
    classes' estimated shares, to the power `prior_weight`, stop a rare one from splitting another.
    """
    if len(features) <= _NEIGHBOURS:  # too few images to have neighbourhoods
        return probabilities.argmax(dim=1)
    features = main_directions(centred(features), max(_DIRECTIONS, 2 * probabilities.shape[1]))
    graph = neighbour_graph(features, _NEIGHBOURS)
    for _ in range(_ROUNDS):
        centres = F.normalize(probabilities.T @ features, dim=1)
        prior = (probabilities.mean(dim=0) + 1e-4).log()
        seeds = (features @ centres.T / _TEMPERATURE + prior_weight * prior).softmax(dim=1)
        seeds = balanced(seeds) if equal_classes else seeds
        probabilities = spread(graph, seeds, _SPREAD, _HOPS)
    return probabilities.argmax(dim=1)


def anchored(directions: Tensor, logits: Tensor, given: Tensor | None = None) -> Tensor:
    """Probabilities from propagation that heeds a classifier in every round, and spreads less far.

    Left to itself, propagation follows clusters that are not classes. `given` has a class for
    the images whose label is certain, and a negative number for the others.
    """

    def pinned(probabilities: Tensor) -> Tensor:
        if given is None:
            return probabilities
        certain = F.one_hot(given.clamp(min=0), logits.shape[1])
        return torch.where(given[:, None] >= 0, certain, probabilities)

    probabilities = pinned(logits.softmax(dim=1))
    if len(directions) <= _NEIGHBOURS:
        return probabilities
    graph = neighbour_graph(directions, _NEIGHBOURS)
    for _ in range(_ROUNDS):
        centres = F.normalize(probabilities.T @ directions, dim=1)
        evidence = directions @ centres.T / _ANCHORED_TEMPERATURE + logits + _rarity(probabilities)
        seeds = pinned(evidence.softmax(dim=1))
        probabilities = pinned(spread(graph, seeds, _ANCHORED_SPREAD, _ANCHORED_HOPS))
    return probabilities


def unless_overturned(propagated: Tensor, logits: Tensor) -> Tensor:
    """The propagated labels, or the classifier's own if it expects those to be far less accurate.

    Clusters that are classes settle its doubts. Others, such as backgrounds, undo its sure answers.
    """
    labels, probabilities = propagated.argmax(dim=1), logits.softmax(dim=1)
    loss = probabilities.amax(dim=1) - probabilities[torch.arange(len(labels)), labels]
    return logits.argmax(dim=1) if loss.mean() > _MOST_EXPECTED_LOSS else labels


def against_absent_classes(logits: Tensor) -> Tensor:
    """At half the usual weight, as no neighbours are asked who could keep a rare class alive."""
    return logits + _rarity(logits.softmax(dim=1)) / 2


def _rarity(probabilities: Tensor) -> Tensor:
    """Counts against classes with under half the share of the typical image's class.

    The centre of a class that the target lacks would otherwise split one that it has.
    """
    shares = probabilities.mean(dim=0)
    return _RARITY_WEIGHT * (2 * shares / shares.square().sum() + 1e-4).clamp(max=1).log()


def smoothed(directions: Tensor, values: Tensor, share: float) -> Tensor:
    """Each image's value, mixed with those of its neighbours, and of theirs in turn."""
    if len(directions) <= _NEIGHBOURS:
        return values
    graph = neighbour_graph(directions, _NEIGHBOURS)
    both = spread(graph, torch.stack([values, 1 - values], dim=1), share, _HOPS)
    return both[:, 0]  # the rows sum to 1 again, which makes this a weighted mean


def among_neighbours(features: Tensor, probabilities: Tensor) -> Tensor:
    """Each image's probabilities, mixed with those of the few that are most like it."""
    if len(features) <= _NEIGHBOURS:
        return probabilities
    directions = class_directions([features], probabilities.shape[1])
    graph = neighbour_graph(directions, _CLOSE_NEIGHBOURS)
    return spread(graph, probabilities, _CLOSE_SPREAD, _ANCHORED_HOPS)


def class_directions(views: Sequence[Tensor], classes: int) -> Tensor:
    """The main directions of several encoders' features of one domain."""
    joined = centred(torch.cat([centred(each) for each in views], dim=1))
    return main_directions(joined, max(_DIRECTIONS, 2 * classes))


def balanced(probabilities: Tensor) -> Tensor:
    """Rows that sum to 1 and columns of equal sum, by Sinkhorn's iteration."""
    for _ in range(_SINKHORN_STEPS):
        probabilities = F.normalize(F.normalize(probabilities, p=1, dim=0), p=1, dim=1)
    return probabilities


def centred(features: Tensor) -> Tensor:
    """Unit rows, less what the whole domain has in common."""
    features = F.normalize(features, dim=1)
    features -= features.mean(dim=0)  # in place, as a domain's features can take gigabytes
    return F.normalize(features, dim=1, out=features)


def main_directions(features: Tensor, count: int) -> Tensor:
    """Unit rows in the first principal components, whitened half way."""
    if len(features) < features.shape[1]:
        # The images' products have the same spectrum as the features', and are fewer.
        precise = features.double()  # or, among copies, rounding would pass for a direction
        variances, images = torch.linalg.eigh(precise @ precise.T)
        kept = variances[-count:].clamp(min=0)
        scales = kept.sqrt() * kept.clamp(min=1e-6) ** -0.25
        return F.normalize(images[:, -count:] * scales, dim=1).to(features.dtype)
    features = features.to(working_device())
    variances, directions = torch.linalg.eigh((features.T @ features).cpu())
    scales = variances[-count:].clamp(min=1e-6) ** -0.25
    projected = features @ directions[:, -count:].to(features.device)
    return F.normalize(projected.cpu() * scales, dim=1)


def neighbour_graph(features: Tensor, neighbours: int) -> Tensor:
    """Sparse D^-1/2 (W + W') D^-1/2, where W holds the cubed cosines of each row's nearest."""
    count, (cosines, columns) = len(features), nearest_others(features, neighbours)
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
    device = working_device()
    columns, starts, weights = (each.to(device) for each in (columns, starts, weights))
    found, parts = [], seeds.split(_CLASSES_AT_A_TIME, dim=1)  # so that they stay in the cache
    for part in track(parts, "spreading labels", len(parts)):
        reached = part.contiguous().to(device)
        kept = (1 - share) * reached
        for _ in range(hops):
            # The same as a sparse matrix product, and several times as fast.
            reached = F.embedding_bag(
                columns, reached, starts, mode="sum", per_sample_weights=weights
            ).add_(kept)
        found.append(reached.cpu())
    joined = torch.cat(found, dim=1)
    return joined / joined.sum(dim=1, keepdim=True)
