"""Fetching and reading a pretrained model's files, for backbones and teachers alike."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.utils.tqdm import tqdm
from timm.models import load_state_dict
from torch import Tensor

from pcam.errors import UserError

_SMALL_FILES = ["*.json", "*.model", "*.txt"]
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
TEACHER_REMEDY = (
    "Give a model's name, or the folder of a copy, in teachers.encoders. To do without teachers, "
    "set teachers to null, and take teacher out of 'methods'."
)
INDEX_SUFFIX = ".index.json"
"""Of the file that stands for a checkpoint in several shards."""

log = logging.getLogger(__name__)


class _HiddenBar(tqdm):
    """The hub draws its bars even where the cache has all the weights."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


def model_files(
    name: str, revision: str | None = None, remedy: str = TEACHER_REMEDY, role: str = "teacher"
) -> Path:
    """A local folder as it is, or the hub's copy, which is downloaded unless its cache has it."""
    if Path(name).is_dir():
        return Path(name)
    repository = name if "/" in name else f"timm/{name}"
    # A commit's files never change, so they need no network.
    if revision and (folder := _cached(repository, revision, _SMALL_FILES)):
        return folder
    # Other programs leave out the small files that they do not need.
    fallback = _cached(repository, revision, ["config.json"])
    if fallback is None:
        log.info("Downloading the %s %s from huggingface.co.", role, repository)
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
        f"The {role} '{name}' is no local folder, and could not be downloaded ({cause}). Check "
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


def read_weights(path: Path) -> dict[str, Tensor]:
    """A safetensors file, or a state dict saved by torch, alone or in a training checkpoint."""
    refusal = UserError(
        f"{path} is not a file of plain weights. Copy it again if it is incomplete, or save the "
        "state dict alone, as safetensors."
    )
    try:
        weights = load_state_dict(str(path), weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # the unpickler meets damage with many kinds of exception
        raise refusal from error
    if not all(isinstance(value, Tensor) for value in weights.values()):
        raise refusal
    return weights


def shard_names(index: Path) -> list[str]:
    """The files beside an index that hold its checkpoint."""
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        if names and all(Path(name).name == name for name in names):
            return names
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise UserError(f"{index} does not list the shards of a checkpoint. Copy it again.")
