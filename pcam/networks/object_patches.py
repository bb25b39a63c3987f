"""Features of an image's object, from a ViT's patches at several depths.

An encoder's final feature says what kind of picture it sees. Where all classes are one kind, as
cells are, it mostly tells backgrounds apart, and shape and texture survive only in earlier blocks.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_SIXTHS_OF_DEPTH = range(2, 7)
_BORDER_SHARE = 1 / 8
_NEAREST_IN_BORDER = 3
_CENTRAL_DEVIATION = 0.25  # of the side


class ObjectPooling(nn.Module):
    """Each depth's mean patch, in which the central ones unlike the border count most."""

    border: Tensor
    centrality: Tensor

    def __init__(self, blocks: int, side: int) -> None:
        super().__init__()
        self.depths = sorted({math.ceil(blocks * each / 6) for each in _SIXTHS_OF_DEPTH})
        self.register_buffer("border", _border(side), persistent=False)
        self.register_buffer("centrality", _centrality(side), persistent=False)

    def forward(self, tokens: Sequence[Tensor]) -> Tensor:
        """`tokens` are the normalised outputs of the blocks at `depths`, with the patches last."""
        layers = [each[:, -len(self.centrality) :].float() for each in tokens]
        unit = F.normalize(layers[-1], dim=2)
        likeness = (unit @ unit[:, self.border].transpose(1, 2)).float()
        nearest = likeness.topk(min(_NEAREST_IN_BORDER, len(self.border))).values
        weights = (((1 - nearest.mean(dim=2)).square() + 1e-6) * self.centrality).unsqueeze(2)
        return (weights * torch.cat(layers, dim=2)).sum(dim=1) / weights.sum(dim=1)


def _border(side: int) -> Tensor:
    """The numbers of the patches near the edge of a square grid."""
    width, outer = max(1, int(side * _BORDER_SHARE)), torch.ones(side, side, dtype=torch.bool)
    outer[width:-width, width:-width] = False
    return outer.flatten().nonzero()[:, 0]


def _centrality(side: int) -> Tensor:
    along = torch.exp(-((torch.linspace(-0.5, 0.5, side) / _CENTRAL_DEVIATION) ** 2) / 2)
    return along.outer(along).flatten()
