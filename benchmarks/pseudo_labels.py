"""What each labelling setting gives: `python -m benchmarks.pseudo_labels DIR`.

DIR is a workspace whose `extract` stages have run, with the source's classes in each target.
"""

import logging
import sys
from contextlib import chdir

import numpy as np
import torch

from pcam.data.batches import LabelledFeatures
from pcam.pairing import PairingSettings, make_pairs
from pipeline.store import layout
from pipeline.store.inputs import read_image_table
from pipeline.store.params import read_params
from pipeline.store.stage import Stage
from pipeline.store.tables import read_table

_PROPAGATION = PairingSettings(labels="propagation", prior_weight=0, similarity_quantile=0)
_JOINED = _PROPAGATION.model_copy(update={"with_pretrained": True})
_WITH_PRIOR = _JOINED.model_copy(update={"prior_weight": PairingSettings().prior_weight})
STEPS = {
    "k-means": PairingSettings(similarity_quantile=0),
    "`labels: propagation`": _PROPAGATION,
    "and `with_pretrained`": _JOINED,
    "and `prior_weight`": _WITH_PRIOR,
    "and `pairs: every_target`": _WITH_PRIOR.model_copy(update={"pairs": "every_target"}),
    "and `equal_classes`": _WITH_PRIOR.model_copy(update={"equal_classes": True}),
}


def column(source: str, target: str, seed: int) -> list[str]:
    """For each step, the pseudo-labels' accuracy and the share of the target that is paired."""
    folder = layout.features(source, target, seed)
    ours, theirs = (
        {name: torch.from_numpy(values) for name, values in read_table(folder / file).items()}
        for file in ("source.parquet", "target.parquet")
    )
    names = read_table(layout.index(target) / "labels.parquet")["label"]
    truth = torch.from_numpy(np.unique(names, return_inverse=True)[1])
    seen = LabelledFeatures(theirs["features"], theirs["probabilities"], theirs["reference"])
    table = read_image_table(Stage(), source, target)
    cells = [f"{source} to {target}", "---"]
    for settings in STEPS.values():
        pairing = make_pairs(ours["features"], seen, table, settings)
        right = (pairing.pseudo_labels == truth).float().mean()
        cells.append(f"{100 * right:.1f} ({len(pairing.pairs[:, 1].unique()) / len(truth):.0%})")
    return cells


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with chdir(sys.argv[1]):
        params = read_params()
        columns = [column(**task, seed=params["seeds"][0]) for task in params["tasks"]]
    for row in zip(["", "---", *STEPS], *columns, strict=True):
        print(f"| {' | '.join(row)} |")
