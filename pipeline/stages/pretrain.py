"""Trains the source model, once for all its targets."""

from pcam import ranks
from pcam.recipe.source_model import PretrainSettings, source_training
from pcam.settings import parse

from ..store import layout
from ..store.domains import source_labels
from ..store.stage import Stage
from ..training.inputs import read_backbone, read_task
from ..training.processes import process_group, runtime_of
from ..training.resumable import trained, write_record


def run(stage: Stage, source: str, seed: int) -> None:
    runtime, folder = runtime_of(stage), layout.source_model(source, seed)
    with process_group(runtime):
        settings = parse(PretrainSettings, stage.param("pretrain"), "pretrain")
        task, classes = read_task(stage, source), source_labels(stage, source).classes
        training = source_training(task, classes, read_backbone(stage), settings, seed, runtime)
        targets = [each["target"] for each in stage.params["tasks"] if each["source"] == source]
        runs = [layout.Run(source, target, layout.BASELINE, seed) for target in targets]
        title = f"pretraining on {source}"
        with trained(stage, training, runs, title, source=source, seed=seed) as trainer:
            if ranks.rank() == 0:
                training.model.save(folder)
                write_record(folder, training, trainer)
