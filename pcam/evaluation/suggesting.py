"""The images most worth a label: those that are like many doubtful ones."""

import heapq

import numpy as np

POOL = 3000
"""Only so many of the most doubtful images are compared, which takes 36 MB."""
_MOST_REJECTED = 0.25


def worth_labelling(
    directions: np.ndarray, doubt: np.ndarray, rejected: np.ndarray, rows: np.ndarray, count: int
) -> np.ndarray:
    """`count` of `rows`, or all if they are fewer. `directions` has unit rows.

    Images that are `rejected` as unknown are all doubtful, and their labels mostly confirm the
    answer. They come last, and get a quarter of the count at most while there are others.
    """
    kept, foreign = rows[~rejected[rows]], rows[rejected[rows]]
    share = min(_MOST_REJECTED, len(foreign) / max(1, len(rows)))
    first = _cover(directions, doubt, kept, count - int(share * count))
    return np.concatenate([first, _cover(directions, doubt, foreign, count - len(first))])


def random_sample(rows: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A larger sample begins with the smaller one."""
    return np.random.default_rng(seed).permutation(rows)[:count]


def centred_directions(features: np.ndarray) -> np.ndarray:
    """Without the part that all images share, which would make every pair look alike."""
    centred = features - features.mean(axis=0, dtype=np.float32)
    centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)
    return centred


def _cover(directions: np.ndarray, doubt: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """Greedily maximises sum_j doubt_j^2 max_i cos(i, j)^4, over the chosen images i."""
    pool = rows[np.argsort(-doubt[rows], kind="stable")[: max(POOL, count)]]
    unit, weights = directions[pool].astype(np.float32), doubt[pool].astype(np.float32) ** 2
    similarity = (unit @ unit.T).clip(min=0) ** 4
    covered = np.zeros_like(weights)
    # Gains only shrink, so an old one is an upper bound, and few need computing again.
    waiting = [(-np.inf, place) for place in range(len(pool))]
    chosen: list[int] = []
    while waiting and len(chosen) < count:
        _, place = heapq.heappop(waiting)
        entry = (-float((similarity[place] - covered).clip(min=0) @ weights), place)
        if waiting and entry > waiting[0]:
            heapq.heappush(waiting, entry)
        else:
            chosen.append(place)
            covered = np.maximum(covered, similarity[place])
    return pool[chosen]
