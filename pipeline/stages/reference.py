"""A domain's reference features, once for all its tasks and seeds."""

from pcam.data.image_set import ImageSet
from pcam.data.views import Preprocessing
from pcam.reference import Reference

from ..common import layout
from ..common.domains import image_files
from ..common.stage import Stage
from ..common.tables import write_table
from ..computing.inputs import describe_backbone, pretrained_vit, reference_settings
from ..computing.runtime import runtime_of


def run(stage: Stage, name: str) -> None:
    images = ImageSet(*image_files(stage, layout.index(name)))
    loader = runtime_of(stage).loader(Preprocessing(**describe_backbone(stage)["preprocessing"]))
    reference = Reference(images, loader, pretrained_vit(stage), reference_settings(stage))
    write_table(layout.reference(name), {"reference": reference()})
