"""The one search for nearest neighbours by cosine: exact in bounded memory, or through FAISS."""

import logging
import math
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from pcam.devices import cpu_facts, working_device
from pcam.errors import UserError
from pcam.progress import track

BLOCK = 2048
_QUERIES_AT_A_TIME, _GROUP = 512, 64
_ON_AMD = "AMD" in str(cpu_facts().get("cpu_name"))
_LEAST_FOR_LISTS, _LEAST_FOR_AN_APPROXIMATE_GRAPH = 4096, 100_000
_CHUNK, _TRAINING_ROWS_A_LIST = 32_768, 40
_SAMPLE, _WANTED_RECALL = 400, 0.98

log = logging.getLogger(__name__)


class Nearest(NamedTuple):
    """Both are (queries, count), with the nearest first."""

    cosines: Tensor
    rows: Tensor

    @classmethod
    def none(cls, queries: Tensor, count: int) -> "Nearest":
        cosines = queries.new_full((len(queries), count), -torch.inf)
        return cls(cosines, torch.zeros_like(cosines, dtype=torch.long))

    def merge(self, queries: Tensor | slice, cosines: Tensor, rows: Tensor) -> None:
        """Takes in further candidates of some queries."""
        self.cosines[queries], places = _top(
            torch.cat([self.cosines[queries], cosines], dim=1), self.rows.shape[1]
        )
        self.rows[queries] = torch.cat([self.rows[queries], rows], dim=1).gather(1, places)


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


def nearest(queries: Tensor, candidates: Tensor, count: int) -> Nearest:
    """Of unit rows."""
    blocks, candidates = queries.split(_QUERIES_AT_A_TIME), candidates.to(working_device())
    room = candidates.new_empty(len(blocks[0]) * len(candidates))
    found = [
        _greatest(products(block.to(room.device), candidates, room), min(count, len(candidates)))
        for block in track(blocks, "finding neighbours", len(blocks))
    ]
    return Nearest(*(torch.cat(each).cpu() for each in zip(*found, strict=True)))


def nearest_others(unit: Tensor, count: int) -> Nearest:
    """Within one domain. A CPU searches a large one approximately, to spare quadratic time."""
    is_slow = len(unit) >= _LEAST_FOR_AN_APPROXIMATE_GRAPH and working_device().type == "cpu"
    cosines, rows = (nearest_by_faiss if is_slow and find_spec("faiss") else nearest)(
        unit, unit, count + 1
    )
    cosines[rows == torch.arange(len(unit))[:, None]] = -torch.inf
    cosines, places = _top(cosines, count)
    return Nearest(cosines, rows.gather(1, places))


@torch.no_grad()
def find_neighbours(source: Tensor, target: Tensor, block: int = BLOCK) -> Neighbours:
    """PCaM, Eq. 3. One pass serves both directions. Of equally near neighbours, the first wins."""
    target = F.normalize(target.to(working_device()), dim=1)
    of_source, of_target = Nearest.none(source[:, 0].to(target), 1), Nearest.none(target, 1)
    room = target.new_empty(min(block, len(source)) * min(block, len(target)))
    for row in range(0, len(source), block):
        rows = F.normalize(source[row : row + block].to(target.device), dim=1)
        for column in range(0, len(target), block):
            similarity = products(rows, target[column : column + block], room)
            cosines, places = _greatest(similarity, 1)
            of_source.merge(slice(row, row + block), cosines, column + places)
            cosines, places = _greatest(similarity, 1, dim=0)
            of_target.merge(slice(column, column + block), cosines, row + places)
    return Neighbours(of_source.rows[:, 0].cpu(), of_target.rows[:, 0].cpu())


def nearest_by_faiss(queries: Tensor, candidates: Tensor, count: int) -> Nearest:
    """Approximate. An index splits the candidates into lists, of which only some are searched.

    A domain gap spreads neighbours over the lists, so a sample sets how many. Another checks it.
    """
    if len(candidates) < _LEAST_FOR_LISTS:
        return nearest(F.normalize(queries), F.normalize(candidates), count)
    index, sample = _index(candidates), _shuffled(len(queries))[: 2 * _SAMPLE]
    asking, exact = F.normalize(queries[sample]), Nearest.none(sample.float(), count)
    for start in range(0, len(candidates), _CHUNK):
        cosines, rows = nearest(asking, F.normalize(candidates[start : start + _CHUNK]), count)
        exact.merge(slice(None), cosines, start + rows)
    homes = index.quantizer.search(F.normalize(candidates[exact.rows[::2].flatten()]).numpy(), 1)[1]
    order = index.quantizer.search(asking[::2].numpy(), index.nlist)[1].repeat(count, axis=0)
    lists = 1 + int(np.quantile((order == homes).argmax(axis=1), _WANTED_RECALL, method="higher"))
    parts = (
        _search_lists(index, F.normalize(each), lists, count) for each in queries.split(_CHUNK)
    )
    found = Nearest(*map(torch.cat, zip(*parts, strict=True)))
    is_exact = (found.cosines[sample] >= exact.cosines[:, -1:] - 1e-5)[len(sample) > 1 :: 2]
    log.info("FAISS found %.1f%% of a sample's nearest neighbours.", 100 * is_exact.float().mean())
    return found


def _index(candidates: Tensor) -> Any:
    if not find_spec("faiss"):
        raise UserError("The approximate search needs FAISS. Run `pip install faiss-cpu`.")
    import faiss  # only here, as it can clash with torch's OpenMP

    lists, width = round(math.sqrt(len(candidates))), candidates.shape[1]
    index = faiss.index_factory(width, f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
    trained_on = candidates[_shuffled(len(candidates))[: _TRAINING_ROWS_A_LIST * lists]]
    index.train(F.normalize(trained_on).numpy())
    for chunk in candidates.split(_CHUNK):
        index.add(F.normalize(chunk).numpy())
    return index


def _search_lists(index: Any, queries: Tensor, lists: int, count: int) -> Nearest:
    """List by list, as matrix products. FAISS's own search goes query by query, far slower."""
    from faiss.contrib.inspect_tools import get_invlist

    probed = torch.from_numpy(index.quantizer.search(queries.numpy(), lists)[1]).flatten()
    found = Nearest.none(queries, count)
    for number, asking in enumerate((probed.argsort() // lists).split(probed.bincount().tolist())):
        names, codes = get_invlist(index.invlists, number)
        members = torch.from_numpy(codes.view(np.float32))
        for rows in asking.split(max(1, BLOCK**2 // len(names))) if len(names) else ():
            cosines, places = _top(queries[rows] @ members.T, count)
            found.merge(rows, cosines, torch.from_numpy(names)[places])
    return found


def _greatest(values: Tensor, count: int, dim: int = 1) -> tuple[Tensor, Tensor]:
    """`_top` along `dim`, sought only in the groups with the greatest maxima, which is far quicker.

    Those are found before any transposing, which would make that several times as slow.
    """
    width = values.shape[dim]
    whole, rest = values.tensor_split([width - width % _GROUP], dim)
    maxima = [whole.unflatten(dim, (width // _GROUP, _GROUP)).amax(dim + 1)]
    maxima += [rest.amax(dim, keepdim=True)] if width % _GROUP else []
    groups = _top(torch.cat(maxima, dim).movedim(dim, 1), count)[1]
    columns = (_GROUP * groups[:, :, None] + torch.arange(_GROUP, device=values.device)).flatten(1)
    members = values.movedim(dim, 1).gather(1, columns.clamp(max=width - 1))
    found, places = _top(members.masked_fill_(columns >= width, -torch.inf), count)
    return found, columns.gather(1, places)


def _top(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row's greatest values, and their columns. Unlike `topk`, `max` takes the first."""
    return (
        values.max(dim=1, keepdim=True) if count == 1 else values.topk(min(count, values.shape[1]))
    )


def _shuffled(count: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))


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
