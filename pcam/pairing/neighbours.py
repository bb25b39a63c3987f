"""Exact cosine nearest neighbours, in bounded memory (PCaM, Eq. 3)."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from pcam.devices import cpu_facts
from pcam.errors import UserError

BLOCK = 2048
_GROUP = 64
_ON_AMD = "AMD" in str(cpu_facts().get("cpu_name"))


class Neighbours(NamedTuple):
    """Each source image's nearest target, and each target image's nearest source."""

    of_source: Tensor
    of_target: Tensor

    def pairs(self) -> Tensor:
        """The union of both directions as sorted (source, target) rows, without repeats."""
        targets = len(self.of_target)
        forward = torch.arange(len(self.of_source)) * targets + self.of_source
        backward = self.of_target * targets + torch.arange(targets)
        keys = torch.cat([forward, backward]).unique()
        return torch.stack([keys // targets, keys % targets], dim=1)


class _Best:
    """The greatest similarity seen so far in each row, and where."""

    def __init__(self, count: int, device: torch.device) -> None:
        self.similarity = torch.full((count,), -torch.inf, device=device)
        self.index = torch.zeros(count, dtype=torch.long, device=device)

    def update(self, block: Tensor, dim: int, first_row: int, first_candidate: int) -> None:
        # amax is several times as fast as max with indices. So it finds each row's best group of
        # candidates, and only that group is searched for the index.
        greatest, group = _group_maxima(block, dim).max(dim)
        improved = (greatest > self.similarity[first_row : first_row + len(greatest)]).nonzero()
        rows, starts = improved.squeeze(1), _GROUP * group[improved]
        members = starts + torch.arange(_GROUP, device=block.device)
        members.clamp_(max=block.shape[dim] - 1)
        places = block.movedim(dim, 1)[improved, members].argmax(dim=1)
        self.similarity[first_row + rows] = greatest[rows]
        self.index[first_row + rows] = first_candidate + starts.squeeze(1) + places


def _group_maxima(block: Tensor, dim: int) -> Tensor:
    """The greatest value of each group along `dim`. The last group may be smaller."""
    count = block.shape[dim]
    whole, rest = block.tensor_split([count - count % _GROUP], dim)
    groups = whole.unflatten(dim, (count // _GROUP, _GROUP)).amax(dim + 1)
    if count % _GROUP:
        groups = torch.cat([groups, rest.amax(dim, keepdim=True)], dim)
    return groups


@torch.no_grad()
def find_neighbours(
    source: Tensor, target: Tensor, block: int = BLOCK, device: torch.device | None = None
) -> Neighbours:
    """One pass over blocks of the similarity matrix serves both directions.

    Of equally near neighbours, the first wins.
    """
    target = F.normalize(target.to(device), dim=1)
    for_source, for_target = _Best(len(source), target.device), _Best(len(target), target.device)
    room = target.new_empty(min(block, len(source)) * min(block, len(target)))
    for row in range(0, len(source), block):
        rows = F.normalize(source[row : row + block].to(target.device), dim=1)
        for column in range(0, len(target), block):
            similarity = products(rows, target[column : column + block], room)
            for_source.update(similarity, 1, row, column)
            for_target.update(similarity, 0, column, row)
    return Neighbours(for_source.index.cpu(), for_target.index.cpu())


def products(rows: Tensor, columns: Tensor, room: Tensor) -> Tensor:
    """The result may lie in `room`, which spares the system clearing new pages for each block."""
    if rows.device.type != "cpu" or not _ON_AMD:
        out = room[: len(rows) * len(columns)].view(len(rows), len(columns))
        return torch.mm(rows, columns.T, out=out)
    # As a convolution it goes to oneDNN, which is twice as fast as MKL on AMD's processors.
    image = rows[None, :, None].permute(0, 3, 1, 2)
    return F.conv2d(image, columns[:, :, None, None])[0, :, :, 0].T


def pair_similarity(source: Tensor, target: Tensor, pairs: Tensor) -> Tensor:
    parts = [F.cosine_similarity(source[p[:, 0]], target[p[:, 1]]) for p in pairs.split(BLOCK)]
    return torch.cat(parts)


def nearest_pairs(source: ArrayLike, target: ArrayLike) -> np.ndarray:
    """Cosine nearest neighbours of two feature arrays, in both directions.

    Returns (n, 2) sorted, distinct rows of a source index and a target index.
    """
    arrays = [np.require(features, np.float32, ["C", "W"]) for features in (source, target)]
    shapes = [array.shape for array in arrays]
    if any(len(shape) != 2 for shape in shapes) or shapes[0][1] != shapes[1][1]:
        raise UserError(f"Features must be (images, channels) of one width, not {shapes}.")
    if any(array.size == 0 for array in arrays):
        return np.empty((0, 2), dtype=np.int64)
    if not all(np.isfinite([array.min(), array.max()]).all() for array in arrays):
        raise UserError("Features hold NaN or infinity. Remove those rows.")
    return find_neighbours(torch.from_numpy(arrays[0]), torch.from_numpy(arrays[1])).pairs().numpy()
