"""The images most worth a label: those whose labels say most about the doubtful ones."""

from typing import NamedTuple

import numpy as np
import torch

from pcam.labelling.linear import moments, standardised

POOL = 3000
"""Only so many of the most doubtful images are compared, which takes 72 MB."""
_MOST_REJECTED = 0.25
_NOISE = 0.2
_OWN_DOUBT = 0.3
_LEAST = 1e-3


class Doubts(NamedTuple):
    """From 0 to 1, for each image."""

    teachers: np.ndarray
    """Wide: it is also high where one teacher is unsure, and others make up for it."""
    model: np.ndarray
    """Narrow: it is high where the recommended model may be wrong."""


def worth_labelling(
    features: np.ndarray, doubts: Doubts, rejected: np.ndarray, rows: np.ndarray, count: int
) -> np.ndarray:
    """`count` of `rows`, or all if they are fewer.

    Images that are `rejected` as unknown are all doubtful, and their labels mostly confirm the
    answer. They come last, and get a quarter of the count at most while there are others.
    """
    # Without the part that all images share, which would make every pair look alike.
    seen = torch.from_numpy(features).float()
    directions = standardised(seen, *moments(seen)).numpy()
    kept, foreign = rows[~rejected[rows]], rows[rejected[rows]]
    share = min(_MOST_REJECTED, len(foreign) / max(1, len(rows)))
    first = _most_telling(directions, doubts, kept, count - int(share * count))
    return np.concatenate([first, _most_telling(directions, doubts, foreign, count - len(first))])


def _most_telling(
    directions: np.ndarray, doubts: Doubts, rows: np.ndarray, count: int
) -> np.ndarray:
    """Each pick most lowers the images' variances, weighted by doubt, in a Gaussian process.

    Its covariances are the cosines. The label of a sure image tells little, so it counts as noisy.
    """
    if not len(rows):
        return rows
    wide, narrow = (each[rows].astype(np.float64) for each in doubts)
    stakes = wide + _OWN_DOUBT * narrow * wide.mean() / max(narrow.mean(), 1e-12)
    pool = np.argsort(-stakes, kind="stable")[: max(POOL, count)]
    unit, stakes = directions[rows[pool]].astype(np.float64), stakes[pool]
    prior = unit @ unit.T
    variances = prior.diagonal() + _NOISE / np.maximum(wide[pool], _LEAST)
    gains = np.einsum("ij,ij,j->i", prior, prior, stakes)
    # The present covariance is prior - learnt.T @ learnt, which is too slow to form for each pick.
    learnt = np.zeros((min(count, len(pool)), len(pool)))
    chosen: list[int] = []
    for step in range(len(learnt)):
        chosen.append(place := int(np.argmax(gains / variances)))
        earlier = learnt[:step]
        learnt[step] = new = (prior[place] - earlier[:, place] @ earlier) / variances[place] ** 0.5
        weighted = stakes * new
        shared = prior @ weighted - (earlier @ weighted) @ earlier
        gains += new * (new * (weighted @ new) - 2 * shared)
        variances -= new**2
        gains[place] = -np.inf
    return rows[pool[chosen]]
