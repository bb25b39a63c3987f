"""Describing a teacher from its files."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm

from pcam.encoders.hub import TEACHER_REMEDY, model_files, quiet_transformers
from pcam.encoders.settings import EncoderCard, plain_options
from pcam.errors import UserError
from pcam.hashing import digest, file_hash

_PATCHES_REMEDY = (
    "Give a ViT's name, or the folder of a copy, in teachers.patches, or set it to null."
)


def describe_teachers(encoders: Sequence[str], patches: str | None) -> list[EncoderCard]:
    cards = [describe_encoder(name) for name in encoders]
    return cards if patches is None else [*cards, _describe_patches(patches)]


def _describe_patches(name: str) -> EncoderCard:
    """At half its size, where it is quick and its errors differ from the other teachers'."""
    card = describe_encoder(name, _PATCHES_REMEDY)
    patch = card.options.get("patch_size")
    if not (isinstance(patch, int) and "num_attention_heads" in card.options):
        raise UserError(f"The teacher '{name}' is no ViT of Transformers. {_PATCHES_REMEDY}")
    size = patch * max(1, card.size // patch // 2)
    return card.model_copy(update={"patches": True, "size": size})


def describe_encoder(name: str, remedy: str = TEACHER_REMEDY) -> EncoderCard:
    """Resolves its revision, and downloads it unless the hub's cache has it."""
    folder = model_files(name, remedy=remedy)
    files = sorted(path for path in folder.iterdir() if path.is_file())
    revision = digest([*map(file_hash, files)]) if Path(name).is_dir() else folder.name
    try:
        config = json.loads((folder / "config.json").read_bytes())
        facts = _from_transformers(folder) if "model_type" in config else _from_timm(config)
        return EncoderCard(name=name, revision=revision, **facts)
    except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        raise UserError(
            f"The teacher '{name}' is no image model that Transformers or timm can load "
            f"({type(error).__name__}: {str(error).strip().partition(chr(10))[0]}). {remedy}"
        ) from None


@quiet_transformers()
def _from_transformers(folder: Path) -> dict[str, Any]:
    from transformers import AutoConfig, AutoImageProcessor

    whole = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config = getattr(whole, "vision_config", whole)
    processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False).to_dict()
    sizes = processor["crop_size" if processor.get("do_center_crop") else "size"]
    normalises = processor.get("do_normalize", True)
    options = plain_options(config.to_dict())
    return {
        "library": "transformers",
        "architecture": options.pop("model_type", config.model_type),
        "options": options,
        "size": sizes.get("height") or sizes["shortest_edge"],
        "mean": np.broadcast_to(processor["image_mean"] if normalises else 0.0, 3).tolist(),
        "std": np.broadcast_to(processor["image_std"] if normalises else 1.0, 3).tolist(),
        "reads_text": hasattr(whole, "text_config"),
    }


def _from_timm(config: dict[str, Any]) -> dict[str, Any]:
    data, architecture = config.get("pretrained_cfg", config), config["architecture"]
    if not timm.is_model(architecture):
        raise ValueError(f"timm has no model '{architecture}'")
    return {
        "library": "timm",
        "architecture": architecture,
        "options": plain_options(config.get("model_args") or {}),
        "size": data["input_size"][-1],
        "mean": data["mean"],
        "std": data["std"],
    }
