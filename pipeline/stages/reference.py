"""A domain's reference features, once for all its tasks and seeds."""

from pcam.encoders.reference import domain_reference

from ..store import layout
from ..store.features import DomainReference
from ..store.inputs import read_backbone, read_images, reference_settings
from ..store.plans import DomainPlan
from ..store.stage import Stage
from .parts.processes import runtime_of


def run(stage: Stage, name: str) -> None:
    if not DomainPlan.read(stage.input(DomainPlan.file(name))).is_used:
        DomainReference.write(layout.reference(name), reference=[], views=[])
        return
    images, backbone = read_images(stage, name), read_backbone(stage)
    features = domain_reference(images, backbone, reference_settings(stage), runtime_of(stage))
    views = [features.shape[1]] * len(features)
    DomainReference.write(layout.reference(name), reference=features.flatten(1), views=views)
