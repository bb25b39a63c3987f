"""From a backbone's name to a strictly loaded network without a head."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import timm
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from timm.data import resolve_model_data_config
from timm.models.deit import VisionTransformerDistilled
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor

from pcam.data.views import Preprocessing
from pcam.devices import has_bfloat16
from pcam.encoders.hub import read_weights
from pcam.encoders.transformers_format import TransformersCheckpoint
from pcam.errors import UserError
from pcam.hashing import file_hash
from pcam.networks.architecture import (
    Architecture,
    Network,
    Options,
    add_head,
    create_network,
    is_plain_vit,
    patch_side,
)
from pcam.networks.layers import depth, run_network
from pcam.settings import Settings, parse, suggest

_OF_TRAINING = {"drop_path_rate", "dropout", "neck"}
"""The options that any weights fit."""


class BackboneSettings(Settings):
    name: str
    """A timm model, or a Transformers-format folder or hub repository."""
    weights: str = "pretrained"
    """`pretrained`, `random`, or for a timm model a local file."""
    image_size: PositiveInt = 224
    options: Options = Options()
    distillation_token: bool = True
    """If false, a distilled DeiT loses that token and its head, as it does in CDTrans."""

    def timm_name(self) -> str | None:
        """None for a checkpoint in the format of Transformers, which is always a plain ViT."""
        name = self.name.removeprefix("timm/")
        return name if timm.is_model(name) and "/" not in name and not Path(name).is_dir() else None

    def local_path(self) -> Path | None:
        if self.weights not in ("pretrained", "random"):
            return Path(self.weights)
        return Path(self.name) if Path(self.name).is_dir() else None


class PreprocessingSettings(Settings):
    """What the user may choose. By default, the mean and deviation are the backbone's."""

    centre_crop: float = Field(default=1.0, gt=0, le=1)
    mean: tuple[float, float, float] | None = None
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None


class BackboneCard(Settings):
    name: str
    pretrained: bool
    blocks: int
    architecture: Architecture
    preprocessing: Preprocessing
    origin: dict[str, str] = Field(default_factory=dict)

    @property
    def starting_weights(self) -> dict[str, str]:
        """For a model's provenance."""
        return {"name": self.name, **(self.origin if self.pretrained else {"weights": "random"})}


@dataclass(frozen=True)
class Backbone:
    card: BackboneCard
    weights: Callable[[], Mapping[str, Tensor]]
    """Called only for a pretrained backbone."""

    def new_network(self, classes: int) -> Network:
        """With a new head. Random weights come from torch's seed."""
        network = create_network(self.card.architecture, 0, blank=self.card.pretrained)
        if self.card.pretrained:
            network.load_state_dict(self.weights())
        add_head(network, classes, self.card.architecture.options.neck)
        return network

    def size_at(self, resolution: float) -> int:
        """That share of its size, in whole patches. Only a plain ViT's size can change."""
        size, patch = self.card.preprocessing.size, patch_side(self.card.architecture)
        if resolution == 1 or patch is None:
            return size
        return patch * max(2, round(resolution * (size // patch)))

    def identity(self, device: torch.device) -> list[object]:
        """All that decides its pretrained features of an image."""
        weights = hashlib.sha256()
        for _, weight in sorted(self.weights().items()):
            weights.update(weight.float().contiguous().numpy().data)
        shape = self.card.model_dump(mode="json", include={"architecture", "preprocessing"})
        return [weights.hexdigest(), shape, device.type, has_bfloat16(device)]

    def untrained(self, size: int | None = None) -> Callable[[], Network] | None:
        """Makes the pretrained network when first called, as most methods never need it."""
        if not self.card.pretrained:
            return None
        return cache(lambda: resized(self.new_network(1), size).eval())


class _Loaded(NamedTuple):
    network: Network
    architecture: Architecture
    mean: list[float]
    std: list[float]
    origin: dict[str, str]
    """The weights' timm `tag`, `revision` or `sha256`. Empty if they are random."""


def load_backbone(
    settings: BackboneSettings, preprocessing: PreprocessingSettings | None = None
) -> Backbone:
    """Downloads and converts the weights, so that nothing later needs the hub."""
    name, chosen = settings.timm_name(), preprocessing or PreprocessingSettings()
    loaded = _from_timm(name, settings) if name else _from_transformers(settings)
    if isinstance(loaded.network, VisionTransformerDistilled) and not settings.distillation_token:
        loaded = _without_distillation_token(loaded)
    facts = {"size": settings.image_size, "mean": loaded.mean, "std": loaded.std}
    card = BackboneCard(
        name=settings.name,
        pretrained=settings.weights != "random",
        blocks=depth(loaded.network),
        architecture=loaded.architecture,
        origin=loaded.origin,
        preprocessing=Preprocessing.model_validate(facts | chosen.model_dump(exclude_none=True)),
    )
    return Backbone(card, loaded.network.state_dict)


def resized(vit: Network, size: int | None) -> Network:
    if size and is_plain_vit(vit) and size != vit.patch_embed.img_size[0]:
        vit.set_input_size(img_size=(size, size))
    return vit


def _from_timm(name: str, settings: BackboneSettings) -> _Loaded:
    shape = {"timm_name": name, "image_size": settings.image_size, "options": settings.options}
    architecture, origin = parse(Architecture, shape, "backbone"), {}
    if settings.weights == "pretrained":
        try:
            network = create_network(architecture, None, pretrained=True)
        except UserError:
            raise
        except Exception as error:  # the hub's errors vary by version, and timm adds its own
            first_line = str(error).partition("\n")[0]
            raise UserError(
                f"Cannot load the pretrained weights of '{name}': {first_line} "
                "Check the network and backbone.options, or name a file in backbone.weights."
            ) from None
        network.reset_classifier(0)
        origin = {"tag": network.pretrained_cfg.get("tag", "")}
    else:
        network = create_network(architecture, 0)
        if settings.weights != "random":
            _load_strictly(network, _read_file(settings.weights), settings.weights)
            origin = {"sha256": file_hash(Path(settings.weights))}
    data = resolve_model_data_config(network)
    try:
        with torch.no_grad():
            if not is_plain_vit(network):
                run_network(network.eval(), torch.zeros(1, 3, *[settings.image_size] * 2))
    except (AssertionError, RuntimeError, ValueError):
        raise UserError(
            f"The backbone '{name}' cannot take images of {settings.image_size} pixels. Set "
            f"backbone.image_size to {data['input_size'][-1]}."
        ) from None
    return _Loaded(network, architecture, list(data["mean"]), list(data["std"]), origin)


def _without_distillation_token(distilled: _Loaded) -> _Loaded:
    """The same weights in the plain DeiT of that size."""
    name = distilled.architecture.timm_name.partition(".")[0].replace("_distilled", "")
    architecture = distilled.architecture.model_copy(update={"timm_name": name})
    weights, plain = distilled.network.state_dict(), create_network(architecture, 0, blank=True)
    weights["pos_embed"] = torch.cat([weights["pos_embed"][:, :1], weights["pos_embed"][:, 2:]], 1)
    plain.load_state_dict({key: weights[key] for key in plain.state_dict()})
    return distilled._replace(network=plain, architecture=architecture)


def _from_transformers(settings: BackboneSettings) -> _Loaded:
    if "/" not in (name := settings.name.removeprefix("timm/")) and not Path(name).is_dir():
        raise UserError(f"timm has no backbone '{name}'. {suggest(name, timm.list_models())[:300]}")
    changed = settings.options.model_dump(exclude_defaults=True, exclude=_OF_TRAINING)
    if changed or settings.weights not in ("pretrained", "random"):
        raise UserError(
            f"The backbone '{settings.name}' brings its own shape and weights. Remove "
            "backbone.weights, and all of backbone.options but drop_path_rate, dropout and neck."
        )
    checkpoint = TransformersCheckpoint(settings.name)
    architecture = checkpoint.architecture(settings.image_size, settings.options.drop_path_rate)
    options = architecture.options.model_copy(
        update=settings.options.model_dump(include=_OF_TRAINING)
    )
    architecture = architecture.model_copy(update={"options": options})
    vit = create_network(architecture, 0, blank=settings.weights == "pretrained")
    if settings.weights == "pretrained":
        _load_strictly(vit, checkpoint.weights(settings.image_size), settings.name)
    origin = checkpoint.origin() if settings.weights == "pretrained" else {}
    return _Loaded(vit, architecture, *checkpoint.normalisation(), origin)


def _read_file(path: str) -> dict[str, Tensor]:
    if not Path(path).is_file():
        raise UserError(
            f"backbone.weights is '{path}', which is no file. Give a file, pretrained or random."
        )
    return read_weights(Path(path))


def _load_strictly(network: Network, weights: Mapping[str, Tensor], origin: str) -> None:
    """Resample positions to the image size. Everything else, bar the head, must match."""
    remedy = "Check that backbone.name and backbone.options describe these weights."
    try:
        if isinstance(network, VisionTransformer):
            weights = checkpoint_filter_fn(dict(weights), network, adapt_layer_scale=True)
    except (AssertionError, RuntimeError, ValueError) as error:
        raise UserError(f"{origin} does not fit the backbone: {error}. {remedy}") from None
    expected, own = network.state_dict(), network.pretrained_cfg["classifier"]
    head = tuple(f"{each}." for each in ("head_dist", *([own] if isinstance(own, str) else own)))
    fitted = {k: v for k, v in weights.items() if not k.startswith(head)}
    faults = {
        "missing": [key for key in expected if key not in fitted],
        "unexpected": [key for key in fitted if key not in expected],
        "of another shape": [
            key for key in expected if key in fitted and fitted[key].shape != expected[key].shape
        ],
    }
    found = [f"{len(keys)} {fault}, such as {keys[0]}" for fault, keys in faults.items() if keys]
    if found:
        raise UserError(f"{origin} does not fit the backbone: {'; '.join(found)}. {remedy}")
    network.load_state_dict(fitted, strict=True)
