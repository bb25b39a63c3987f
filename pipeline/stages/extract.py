"""The source model's features and probabilities for both domains, and a FAISS index of each."""

from typing import Any

import numpy as np

from pcam.model import load
from pcam.pairing.faiss_index import build_index, write_index

from ..common import layout
from ..common.domains import source_labels
from ..common.stage import Stage
from ..common.tables import read_table, write_table
from ..computing.inputs import read_task
from ..computing.runtime import runtime_of


def run(stage: Stage, source: str, target: str, seed: int) -> None:
    _, task = read_task(stage, source, target)
    assert task.target is not None
    model = load(stage.input(layout.source_model(source, seed)))
    loader = runtime_of(stage).loader(model.card.preprocessing)
    method, folder = model.method.to(loader.device), layout.features(source, target, seed)
    for role, name, images in (("source", source, task.source), ("target", target, task.target)):
        outlook = method.survey(images, loader)
        columns: dict[str, Any] = {
            "features": outlook.features,
            "probabilities": outlook.probabilities,
            "reference": read_table(stage.input(layout.reference(name)))["reference"],
        }
        if role == "source":
            _, labels, rows = source_labels(stage, source)
            columns |= {
                "label": labels,
                "row": np.array(rows),
                "reference": columns["reference"][rows],
            }
        write_table(folder / f"{role}.parquet", columns)
        write_index(build_index(outlook.features), folder / f"{role}.faiss")
