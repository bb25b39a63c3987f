"""Round zero of pairing, by a method's own settings. Empty for a method that uses no pairs."""

import logging
from pathlib import Path
from typing import Any

from pcam.formats import read_json, write_json

from ..common import layout
from ..common.stage import Stage

log = logging.getLogger(__name__)


def run(stage: Stage, source: str, target: str, method: str, seed: int) -> None:
    folder = layout.Run(source, target, method, seed).pairs
    settings = read_json(stage.input(layout.plan(method) / "pairing.json"))["pairing"]
    if settings is not None:
        _pair(stage.input(layout.features(source, target, seed)), settings, folder)
    write_json(folder / "pairing.json", {"pairing": settings})


def _pair(features: Path, settings: dict[str, Any], folder: Path) -> None:
    # Imported here, as the methods without pairs would wait seconds for nothing.
    import torch

    from pcam.pairing.faiss_index import nearest, read_index
    from pcam.pairing.neighbours import Neighbours
    from pcam.pairing.pairs import PairingSettings, make_pairs

    from ..common.tables import read_table, write_table

    def read(role: str, *columns: str) -> list[torch.Tensor]:
        table = read_table(features / f"{role}.parquet", *columns)
        return [torch.from_numpy(table[column]) for column in columns]

    source, labels = read("source", "features", "label")
    target, probabilities, reference = read("target", "features", "probabilities", "reference")
    neighbours = Neighbours(
        of_source=nearest(read_index(features / "target.faiss"), source),
        of_target=nearest(read_index(features / "source.faiss"), target),
    )
    pairing = make_pairs(
        source, labels, target, probabilities, PairingSettings(**settings), neighbours, reference
    )
    log.info("Kept %d of %d pairs.", len(pairing.pairs), len(pairing.candidates))
    pairs = {
        "source": pairing.candidates[:, 0],
        "target": pairing.candidates[:, 1],
        "similarity": pairing.similarity,
        "kept": pairing.kept,
    }
    write_table(folder / "pairs.parquet", pairs)
    write_table(folder / "pseudo_labels.parquet", {"label": pairing.pseudo_labels})
