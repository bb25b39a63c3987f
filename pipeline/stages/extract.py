"""The source model's features and probabilities for both domains, and a FAISS index of each."""

from pcam.methods.source_only import SourceOnly
from pcam.model import load
from pcam.pairing.faiss_index import build_index, write_index

from ..common import layout
from ..common.stage import Stage
from ..common.tables import write_table
from ..computing.inputs import describe_backbone, fresh_vit, read_task
from ..computing.runtime import runtime_of


def run(stage: Stage, source: str, target: str, seed: int) -> None:
    classes, task = read_task(stage, source, target)
    assert task.target is not None
    model = load(stage.input(layout.source_model(source, seed)))
    loader = runtime_of(stage).loader(model.card.preprocessing)
    trained, untouched = model.method.to(loader.device), None
    if describe_backbone(stage)["pretrained"]:
        untouched = SourceOnly(fresh_vit(stage, len(classes))).to(loader.device).eval()
    folder = layout.features(source, target, seed)
    for role, images in (("source", task.source), ("target", task.target)):
        outlook = trained.survey(images, loader)
        # The label-free scores need features that no candidate has shaped, if there are any.
        reference = outlook if untouched is None else untouched.survey(images, loader)
        columns = {
            "features": outlook.features,
            "probabilities": outlook.probabilities,
            "reference": reference.features,
        }
        if role == "source":
            columns["label"] = task.source_labels
        write_table(folder / f"{role}.parquet", columns)
        write_index(build_index(outlook.features), folder / f"{role}.faiss")
