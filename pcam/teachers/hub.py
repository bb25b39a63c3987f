"""Fetching an encoder's files, and describing it from them."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.utils.tqdm import tqdm

from pcam.errors import UserError
from pcam.hashing import digest, file_hash
from pcam.teachers.settings import EncoderCard, plain_options
from pcam.vit.weight_files import INDEX_SUFFIX, shard_names

_SMALL_FILES = ["*.json", "*.model", "*.txt"]
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
_REMEDY = (
    "Give a model's name, or the folder of a copy, in teachers.encoders. To do without teachers, "
    "set teachers to null, and take teacher out of 'methods'."
)
_PATCHES_REMEDY = (
    "Give a ViT's name, or the folder of a copy, in teachers.patches, or set it to null."
)

log = logging.getLogger(__name__)


class _HiddenBar(tqdm):
    """The hub draws its bars even where the cache has all the weights."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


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


def describe_encoder(name: str, remedy: str = _REMEDY) -> EncoderCard:
    """Resolves its revision, and downloads it unless the hub's cache has it."""
    folder = encoder_folder(name, remedy=remedy)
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


def encoder_folder(name: str, revision: str | None = None, remedy: str = _REMEDY) -> Path:
    if Path(name).is_dir():
        return Path(name)
    repository = name if "/" in name else f"timm/{name}"
    # A commit's files never change, so they need no network.
    if revision and (folder := _cached(repository, revision, _SMALL_FILES)):
        return folder
    # Other programs leave out the small files that they do not need.
    fallback = _cached(repository, revision, ["config.json"])
    if fallback is None:
        log.info("Downloading the teacher %s from huggingface.co.", repository)
    try:
        # A mirror's listing can name a newer commit than the files that it has.
        commit = Path(hf_hub_download(repository, "config.json", revision=revision)).parent.name
        bar = _HiddenBar if fallback and fallback.name == commit else None
        fetch = partial(snapshot_download, repository, revision=commit, tqdm_class=bar)
        for weights in _WEIGHTS:
            folder = Path(fetch(allow_patterns=[*_SMALL_FILES, weights]))
            if _holds(folder, weights):
                return folder
        cause = "its weights for PyTorch are missing or incomplete"
    except Exception as error:  # the hub's HTTP client, and so its errors, vary by version
        cause = type(error).__name__
    if fallback:
        return fallback
    raise UserError(
        f"The teacher '{name}' is no local folder, and could not be downloaded ({cause}). Check "
        f"the name and the network. {remedy}"
    )


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Its warnings are about parts that a teacher does not use."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _cached(repository: str, revision: str | None, small_files: list[str]) -> Path | None:
    """The cache's folder, if it has those files and all the weights in either format."""
    try:
        found = snapshot_download(
            repository, revision=revision, allow_patterns=small_files, local_files_only=True
        )
    except (OSError, ValueError):
        return None
    return Path(found) if any(_holds(Path(found), weights) for weights in _WEIGHTS) else None


def _holds(folder: Path, weights: str) -> bool:
    """An interrupted download leaves some shards only."""
    shards = [name for index in folder.glob(weights + INDEX_SUFFIX) for name in shard_names(index)]
    return any(folder.glob(weights)) and all((folder / name).is_file() for name in shards)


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
