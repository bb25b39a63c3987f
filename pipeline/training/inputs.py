"""Earlier stages' outputs, as the objects that the library takes."""

from functools import partial
from pathlib import Path

from safetensors.torch import load_file

from pcam.data.batches import Task
from pcam.data.image_set import ImageSet
from pcam.formats import read_json
from pcam.recipe.backbones import BackboneCard, PreparedBackbone
from pcam.recipe.source_model import make_task
from pcam.reference import ReferenceSettings

from ..store import layout
from ..store.domains import Images, image_files, source_labels
from ..store.stage import Stage


def read_images(stage: Stage, domain: str, section: str = "domains") -> ImageSet:
    index = layout.index(domain, section)
    return ImageSet(*image_files(stage, index), Images(index).decodings)


def read_task(stage: Stage, source: str, target: str | None = None) -> Task:
    unlabelled = None if target is None else read_images(stage, target)
    return make_task(read_images(stage, source), source_labels(stage, source), unlabelled)


def read_backbone(stage: Stage, folder: Path = layout.BACKBONE) -> PreparedBackbone:
    card = BackboneCard(**read_json(stage.input(folder) / layout.BACKBONE_CARD))
    return PreparedBackbone(card, partial(load_file, folder / layout.BACKBONE_WEIGHTS))


def reference_settings(stage: Stage) -> ReferenceSettings:
    return ReferenceSettings(**read_json(stage.input(layout.REFERENCE_PLAN)))
