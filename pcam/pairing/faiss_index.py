"""FAISS indexes of a domain's features. The only importer of faiss, and only when called."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_CHUNK = 8192


def build_index(features: Tensor) -> Any:
    """An exact index in which the inner product is the cosine."""
    import faiss

    index = faiss.IndexFlatIP(features.shape[1])
    for chunk in features.split(_CHUNK):
        index.add(F.normalize(chunk, dim=1).numpy())
    return index


def nearest(index: Any, queries: Tensor) -> Tensor:
    found = [index.search(F.normalize(c, dim=1).numpy(), 1)[1] for c in queries.split(_CHUNK)]
    return torch.from_numpy(np.concatenate(found)[:, 0])


def write_index(index: Any, path: Path) -> None:
    import faiss

    faiss.write_index(index, str(path))


def read_index(path: Path) -> Any:
    import faiss

    return faiss.read_index(str(path))
