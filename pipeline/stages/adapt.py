"""Trains one method on one task, and stores its predictions for the target."""

import shutil
from pathlib import Path

import numpy as np

from pcam.errors import UserError
from pcam.formats import read_json

from ..common import layout
from ..common.stage import Stage
from ..common.tables import read_table, write_table


def run(stage: Stage, source: str, target: str, method: str, seed: int) -> None:
    this = layout.Run(source, target, method, seed)
    plan = read_json(stage.input(layout.plan(method) / "method.json"))
    if edited := [name for name, was in plan["code"].items() if stage.code_hash(name) != was]:
        raise UserError(f"{', '.join(edited)} changed since `validate` ran. Run again.")
    stage.param(f"method.{method}")
    source_model = stage.input(layout.source_model(source, seed))
    features = stage.input(layout.features(source, target, seed))
    if method == layout.BASELINE:
        _copy_source_model(this, source_model, features)
    else:
        from ..adaptation import adapt  # not at the top: the baseline needs no torch

        adapt(stage, this, plan)


def _copy_source_model(this: layout.Run, source_model: Path, features: Path) -> None:
    for folder, names in (
        (this.model, ("model.json", "model.safetensors")),
        (this.record, ("run.json", "curves.parquet")),
    ):
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            shutil.copyfile(source_model / name, folder / name)
    predictions = read_table(features / "target.parquet", "probabilities", "features", "reference")
    margin = (1 - read_json(this.model / "model.json")["preprocessing"]["centre_crop"]) / 2
    box = np.array([margin, margin, 1 - margin, 1 - margin], dtype=np.float32)
    predictions["box"] = np.tile(box, (len(predictions["features"]), 1))
    write_table(this.record / "predictions.parquet", predictions)
