"""The source model's features and probabilities for both domains, and a FAISS index of each."""

from pcam.model import load
from pcam.pairing.faiss_index import build_index, write_index

from ..common import layout
from ..common.stage import Stage
from ..common.tables import write_table
from ..computing.inputs import pretrained_vit, read_task
from ..computing.reference import reference_features
from ..computing.runtime import runtime_of


def run(stage: Stage, source: str, target: str, seed: int) -> None:
    classes, task = read_task(stage, source, target)
    assert task.target is not None
    model = load(stage.input(layout.source_model(source, seed)))
    loader = runtime_of(stage).loader(model.card.preprocessing)
    method, pretrained = model.method.to(loader.device), pretrained_vit(stage, len(classes))
    folder = layout.features(source, target, seed)
    for role, images in (("source", task.source), ("target", task.target)):
        outlook = method.survey(images, loader)
        columns = {
            "features": outlook.features,
            "probabilities": outlook.probabilities,
            "reference": reference_features(pretrained, loader, loader.views(images)),
        }
        if role == "source":
            columns["label"] = task.source_labels
        write_table(folder / f"{role}.parquet", columns)
        write_index(build_index(outlook.features), folder / f"{role}.faiss")
