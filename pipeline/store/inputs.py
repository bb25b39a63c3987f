"""Earlier stages' outputs, as the objects that the first steps take."""

from functools import partial
from pathlib import Path
from typing import Any

from safetensors.torch import load_file

from pcam.data.image_set import ImageSet
from pcam.data.image_table import ImageTable
from pcam.encoders.backbone import Backbone, BackboneCard
from pcam.encoders.reference import ReferenceSettings
from pcam.files import read_json

from . import layout
from .domains import Files, Images, given_images, label_names
from .stage import Stage


def read_images(stage: Stage, domain: str, section: str = "domains") -> ImageSet:
    """The paths are no dependency: they hold the labels, and moving a file changes no result."""
    index = layout.index(domain, section)
    stage.input((images := Images(index)).file)
    return ImageSet(Files(index).paths, images.sha256.tolist(), images.decodings)


def read_image_table(
    stage: Stage, source: str, target: str | None = None, **options: Any
) -> ImageTable:
    """`options` are those of `ImageTable.of`."""
    index, unlabelled = layout.index(source), read_images(stage, target) if target else None
    names, given = label_names(stage, index), given_images(index)
    return ImageTable.of(read_images(stage, source), names, unlabelled, given, **options)


def read_backbone(stage: Stage, folder: Path = layout.BACKBONE) -> Backbone:
    card = BackboneCard(**read_json(stage.input(folder) / layout.BACKBONE_CARD))
    return Backbone(card, partial(load_file, folder / layout.BACKBONE_WEIGHTS))


def reference_settings(stage: Stage) -> ReferenceSettings:
    return ReferenceSettings(**read_json(stage.input(layout.REFERENCE_PLAN)))
