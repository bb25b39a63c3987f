"""Earlier stages' outputs, as the objects that pcam takes."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from pcam.data.batches import Task
from pcam.data.image_set import ImageSet
from pcam.formats import read_json
from pcam.reference import ReferenceSettings
from pcam.vit.architecture import Architecture, add_head, create_vit

from ..common import layout
from ..common.domains import image_files, source_labels
from ..common.stage import Stage


def read_task(stage: Stage, source: str, target: str | None = None) -> tuple[list[str], Task]:
    """The classes and the task. Source images without a label are left out."""
    classes, labels, rows = source_labels(stage, source)
    paths, hashes = image_files(stage, layout.index(source))
    labelled = ImageSet([paths[row] for row in rows], [hashes[row] for row in rows])
    unlabelled = None if target is None else ImageSet(*image_files(stage, layout.index(target)))
    return classes, Task(labelled, torch.from_numpy(labels), unlabelled)


def describe_backbone(stage: Stage, folder: Path = layout.BACKBONE) -> dict[str, Any]:
    return read_json(stage.input(folder) / "backbone.json")


def fresh_vit(stage: Stage, classes: int, folder: Path = layout.BACKBONE) -> VisionTransformer:
    """The backbone with a new head. Random weights come from torch's seed."""
    backbone = describe_backbone(stage, folder)
    vit = create_vit(Architecture(**backbone["architecture"]), 0)
    if backbone["pretrained"]:
        vit.load_state_dict(load_file(folder / "backbone.safetensors"))
    add_head(vit, classes)
    return vit


def pretrained_vit(stage: Stage, size: int | None = None) -> Callable[[], nn.Module] | None:
    """Makes the backbone when first called, as most methods never need it."""
    if not describe_backbone(stage)["pretrained"]:
        return None
    return cache(lambda: resized(fresh_vit(stage, 1), size).eval())


def resized(vit: VisionTransformer, size: int | None) -> VisionTransformer:
    if size not in (None, vit.patch_embed.img_size[0]):
        vit.set_input_size(img_size=(size, size))
    return vit


def reference_settings(stage: Stage) -> ReferenceSettings:
    return ReferenceSettings(**read_json(stage.input(layout.REFERENCE_PLAN)))
