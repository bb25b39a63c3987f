"""Trains the source model, once for all its targets."""

from pcam import ranks
from pcam.settings import parse
from pcam.steps.pretrain import PretrainSettings, pretrain

from ..store import layout
from ..store.inputs import read_backbone, read_image_table
from ..store.stage import Stage
from .parts.processes import process_group, runtime_of
from .parts.resumable import Resumable


def run(stage: Stage, source: str, seed: int) -> None:
    runtime, folder = runtime_of(stage), layout.source_model(source, seed)
    settings = parse(PretrainSettings, stage.param("pretrain"), "pretrain")
    targets = [each["target"] for each in stage.params["tasks"] if each["source"] == source]
    runs = [layout.Run(source, target, layout.BASELINE, seed) for target in targets]
    train = Resumable(stage, runs, f"pretraining on {source}", source=source, seed=seed)
    with process_group(runtime), train:
        table, backbone = read_image_table(stage, source), read_backbone(stage)
        model = pretrain(table, backbone, settings, seed, runtime, train)
        if ranks.rank() == 0:
            model.save(folder)
            train.write_record(folder, model)
