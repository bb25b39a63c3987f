"""A domain's reference features, once for all its tasks and seeds."""

from pcam.reference import ReferenceFeatures

from ..store import layout
from ..store.features import DomainReference
from ..store.stage import Stage
from ..training.inputs import read_backbone, read_images, reference_settings
from ..training.processes import runtime_of


def run(stage: Stage, name: str) -> None:
    images, backbone = read_images(stage, name), read_backbone(stage)
    loader = runtime_of(stage).loader(backbone.card.preprocessing)
    features = ReferenceFeatures(images, loader, backbone.untrained(), reference_settings(stage))
    DomainReference.write(layout.reference(name), reference=features())
