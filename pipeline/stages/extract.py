"""The source model's features and probabilities for both domains."""

import torch

from pcam.model import load
from pcam.steps.extract import extract

from ..store import layout
from ..store.features import DomainReference, SourceFeatures, TargetFeatures
from ..store.inputs import read_image_table
from ..store.stage import Stage
from .parts.processes import runtime_of


def run(stage: Stage, source: str, target: str, seed: int) -> None:
    table, folder = read_image_table(stage, source, target), layout.features(source, target, seed)
    model = load(stage.input(layout.source_model(source, seed)))
    ours, theirs = (
        torch.from_numpy(DomainReference(stage.input(layout.reference(name))).each_view())
        for name in (source, target)
    )
    found, rows = (
        extract(model, table, ours, theirs, runtime_of(stage)),
        table.origins[table.labelled_rows],
    )
    SourceFeatures.write(folder, **found.source._asdict(), label=table.known_labels, row=rows)
    TargetFeatures.write(folder, **found.target._asdict())
