"""Reads ViT and DINOv2 checkpoints in the format of the Transformers library."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor

from pcam.encoders.hub import INDEX_SUFFIX, model_files, read_weights, shard_names
from pcam.errors import UserError
from pcam.hashing import file_hash
from pcam.networks.architecture import Architecture, Options

_MODEL_TYPES = ("vit", "dinov2", "dinov2_with_registers")
_WEIGHT_FILES = [
    name + end for name in ("model.safetensors", "pytorch_model.bin") for end in ("", INDEX_SUFFIX)
]
_UNUSED = re.compile(r"(classifier|pooler)\.|embeddings\.mask_token")
_RENAMES = [
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.register_tokens", "reg_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^layernorm\.", "norm."),
    (r"^encoder\.layer\.", "blocks."),
    (r"\.attention\.attention\.", ".attn."),
    (r"\.attention\.output\.dense", ".attn.proj"),
    (r"\.layernorm_before", ".norm1"),
    (r"\.layernorm_after", ".norm2"),
    (r"\.(intermediate\.dense|mlp\.weights_in)", ".mlp.fc1"),
    (r"\.(output\.dense|mlp\.weights_out)", ".mlp.fc2"),
    (r"\.layer_scale(\d)\.lambda1", r".ls\1.gamma"),
]


class _Config(dict[str, Any]):
    """A JSON file's values. One that is needed and absent is the user's to add."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            super().__init__(json.loads(path.read_bytes()))
        except (TypeError, ValueError):
            raise UserError(f"{path} is not a JSON object. Copy it again.") from None

    def __missing__(self, key: str) -> Any:
        raise UserError(f"{self.path} does not state '{key}'. Add it.")


class TransformersCheckpoint:
    """A local folder, or a repository on the Hugging Face hub."""

    def __init__(self, name: str) -> None:
        self.name, remedy = name, "Or give the folder of a copy in backbone.name."
        self._folder = model_files(name, remedy=remedy, role="backbone")
        self.config = self._json("config.json")
        kind, activation = self.config.get("model_type"), self.config.get("hidden_act", "gelu")
        if kind not in _MODEL_TYPES or activation != "gelu":
            raise UserError(
                f"The backbone '{name}' does not fit: it is a '{kind}' model with '{activation}'. "
                "In the Transformers format, use ViT or DINOv2 weights."
            )

    def architecture(self, image_size: int, drop_path_rate: float | None) -> Architecture:
        config = self.config
        width = config["hidden_size"]
        swiglu = config.get("use_swiglu_ffn", False)
        if config["model_type"] == "vit":
            hidden = config["intermediate_size"]
        else:
            hidden = int(width * config["mlp_ratio"])
        if swiglu:  # two packed halves, each two thirds as wide and rounded up to 8
            hidden = 2 * ((int(hidden * 2 / 3) + 7) // 8 * 8)
        registers = config.get("num_register_tokens", 0)
        options = Options(
            patch_size=config["patch_size"],
            embed_dim=width,
            depth=config["num_hidden_layers"],
            num_heads=config["num_attention_heads"],
            mlp_ratio=(hidden + 0.5) / width,  # timm rounds the product down
            qkv_bias=config.get("qkv_bias", True),
            init_values=None if config["model_type"] == "vit" else 1.0,
            reg_tokens=registers,
            no_embed_class=registers > 0,
            drop_path_rate=drop_path_rate,
            swiglu=swiglu,
            norm_eps=config["layer_norm_eps"],
        )
        return Architecture(
            timm_name="vit_base_patch16_224", image_size=image_size, options=options
        )

    def normalisation(self) -> tuple[list[float], list[float]]:
        config = self._json("preprocessor_config.json")
        if not config.get("do_normalize", True):
            return [0.0] * 3, [1.0] * 3
        mean, std = config["image_mean"], config["image_std"]
        return np.broadcast_to(mean, 3).tolist(), np.broadcast_to(std, 3).tolist()

    def weights(self, image_size: int) -> dict[str, Tensor]:
        files = map(read_weights, self._weight_files())
        weights = to_timm({key: value for file in files for key, value in file.items()})
        if "pos_embed" in weights:
            weights["pos_embed"] = self._resampled(weights["pos_embed"], image_size)
        return weights

    def origin(self) -> dict[str, str]:
        """A repository's commit, or the hash of a folder's weights, shard by shard."""
        files = self._weight_files()
        if Path(self.name).is_dir():
            return {"sha256": " ".join(map(file_hash, files))}
        return {"revision": files[0].parent.name}

    def _weight_files(self) -> list[Path]:
        path = self._find(*_WEIGHT_FILES)
        if path is None:
            raise UserError(f"The backbone '{self.name}' has no model.safetensors. Add it.")
        if not path.name.endswith(INDEX_SUFFIX):
            return [path]
        shards = []
        for name in shard_names(path):
            if (shard := self._find(name)) is None:
                raise UserError(
                    f"The backbone '{self.name}' has no {name}, which {path.name} lists. Add it."
                )
            shards.append(shard)
        return shards

    def _resampled(self, positions: Tensor, image_size: int) -> Tensor:
        """With antialiasing, as timm does and Transformers mostly does not.

        Without it, DINOv2 at 112 px loses about six points across domains.
        """
        count = positions.shape[1]
        return resample_abs_pos_embed(
            positions,
            [image_size // self.config["patch_size"]] * 2,
            num_prefix_tokens=count - math.isqrt(count) ** 2,
            antialias=True,
        )

    def _json(self, filename: str) -> _Config:
        path = self._find(filename)
        if path is None:
            raise UserError(
                f"The backbone '{self.name}' has no {filename}. A Transformers-format checkpoint "
                "needs config.json, preprocessor_config.json and model.safetensors."
            )
        return _Config(path)

    def _find(self, *filenames: str) -> Path | None:
        return next(filter(Path.is_file, map(self._folder.joinpath, filenames)), None)


def to_timm(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename every weight. Unknown ones are kept, for strict loading to refuse."""
    renamed = {}
    for key, value in weights.items():
        key = re.sub(rf"^({'|'.join(_MODEL_TYPES)})\.", "", key)
        if not _UNUSED.match(key):
            for old, new in _RENAMES:
                key = re.sub(old, new, key)
            renamed[key] = value.float()
    for key in [key for key in renamed if ".attn.query." in key]:
        parts = [key.replace("query", part) for part in ("query", "key", "value")]
        if all(part in renamed for part in parts):
            renamed[key.replace("query", "qkv")] = torch.cat([renamed.pop(p) for p in parts])
    # Registers have no position, so timm gives no prefix token one.
    if {"reg_token", "cls_token", "pos_embed"} <= renamed.keys():
        renamed["cls_token"] = renamed["cls_token"] + renamed["pos_embed"][:, :1]
        renamed["pos_embed"] = renamed["pos_embed"][:, 1:]
    return renamed
