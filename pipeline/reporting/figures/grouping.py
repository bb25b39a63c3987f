"""Sorting images into a few groups of like ones."""

import math
import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

_MOST_GROUPS = 8


def groups_of(features: np.ndarray) -> list[np.ndarray]:
    """The rows of each group, the most typical first. The largest group comes first."""
    directions = normalize(features.astype(np.float32))
    count = min(_MOST_GROUPS, math.ceil(math.sqrt(len(directions) / 3)))
    # It warns where identical images leave a group empty.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        distances = KMeans(count, n_init=3, random_state=0).fit_transform(directions)
    rows = np.argsort(distances.min(axis=1), kind="stable")
    numbers = distances.argmin(axis=1)[rows]
    return sorted((rows[numbers == each] for each in np.unique(numbers)), key=len, reverse=True)
