"""A network's shape as plain data, from which it can always be rebuilt."""

from functools import lru_cache
from typing import Any

import timm
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from timm.layers import Attention, PatchEmbed, SwiGLUPacked
from timm.models.deit import VisionTransformerDistilled
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from pcam import ranks
from pcam.errors import UserError
from pcam.settings import Settings

FITTING = "Use a plain ViT with a class token: ViT, DeiT, DeiT3, DINOv2 or CLIP."
Network = Any
"""Any classifier of timm. They share their methods, but no base class."""
_NOT_TIMMS = {"dropout", "neck", "swiglu", "norm_eps"}


class NeckedHead(nn.Linear):
    """CDTrans's: it normalises the features over the batch, with no bias, and classifies them."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width, classes)
        self.neck = nn.BatchNorm1d(width, affine=False)
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, features: Tensor) -> Tensor:
        if self.training and len(features) < 2:
            raise UserError("A neck needs two images or more in each process. Raise batch_size.")
        normed = self.neck(features.float())
        if self.training and ranks.count() > 1:  # or each rank would predict in its own way
            self.neck.running_mean, self.neck.running_var = ranks.average(self._statistics())
        return super().forward(self.gain * normed)

    def behind_neck(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """The linear map of the neck's output that equals this one of its input."""
        mean, variance = self._statistics()
        return weight * (variance + self.neck.eps).sqrt() / self.gain, bias + weight @ mean

    def _statistics(self) -> Tensor:
        assert self.neck.running_mean is not None and self.neck.running_var is not None
        return torch.stack([self.neck.running_mean, self.neck.running_var])


class Options(Settings):
    """Changes to the named timm model. A closed list, so that a model file cannot name code."""

    patch_size: PositiveInt | None = None
    embed_dim: PositiveInt | None = None
    depth: PositiveInt | None = None
    num_heads: PositiveInt | None = None
    mlp_ratio: PositiveFloat | None = None
    qkv_bias: bool | None = None
    init_values: PositiveFloat | None = None
    reg_tokens: int | None = Field(default=None, ge=0)
    no_embed_class: bool | None = None
    drop_path_rate: float | None = Field(default=None, ge=0, lt=1)
    dropout: float | None = Field(default=None, ge=0, lt=1)
    """After the embedding, and in each block's MLP."""
    neck: bool = False
    """Batch normalisation before the head."""
    swiglu: bool = False
    norm_eps: PositiveFloat | None = None

    def for_timm(self) -> dict[str, Any]:
        arguments = self.model_dump(exclude_none=True, exclude=_NOT_TIMMS)
        if self.swiglu:
            arguments |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
        return arguments


class Architecture(Settings):
    timm_name: str = Field(pattern=r"^\w+(\.[\w-]+)?$")
    image_size: PositiveInt
    options: Options = Options()


def create_network(
    architecture: Architecture,
    num_classes: int | None,
    *,
    pretrained: bool = False,
    blank: bool = False,
) -> Network:
    """`num_classes=None` keeps timm's head, so that it loads strictly.

    `blank` spares the seconds of timm's initialisation, for a ViT whose weights will be loaded.
    """
    name, options, size = architecture.timm_name, architecture.options, architecture.image_size
    outline, arguments = _outline(name), options.for_timm()
    if isinstance(outline, VisionTransformer) or outline.pretrained_cfg.get("fixed_input_size"):
        arguments["img_size"] = size
    if is_plain_vit(outline := _outline(name, **arguments)):
        if size % (patch := outline.patch_embed.patch_size[0]):
            raise UserError(
                f"The image size {size} is no multiple of the backbone's {patch}-pixel patches. "
                f"Try {max(1, round(size / patch)) * patch}."
            )
        arguments |= {"weight_init": "skip"} if blank else {}
    elif options.neck or options.dropout:
        raise UserError(
            f"The options neck and dropout are a plain ViT's. Remove them for '{name}'."
        )
    # Some networks build another head at first than they do when it is replaced.
    later = options.neck or not is_plain_vit(outline)
    classes = 0 if later and num_classes else num_classes
    network = timm.create_model(name, pretrained=pretrained, num_classes=classes, **arguments)
    for path, module in network.named_modules():
        if isinstance(module, nn.LayerNorm) and options.norm_eps is not None:
            module.eps = options.norm_eps
        if isinstance(module, nn.Dropout) and (path == "pos_drop" or ".mlp." in path):
            module.p = options.dropout or module.p
    if later and num_classes:
        add_head(network, num_classes, options.neck)
    return network


@lru_cache(maxsize=16)
def _outline(name: str, **arguments: Any) -> Network:
    """The model without its numbers, to refuse it before downloading or allocating anything."""
    try:
        with torch.device("meta"):
            return timm.create_model(name, **arguments)
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(
            f"timm cannot build the backbone '{name}': {error}. Check backbone.name, "
            "backbone.image_size and backbone.options."
        ) from None


def vit_fault(network: Network | str) -> str | None:
    """Why `blocks` cannot step through a network, or one of this name in timm, by its structure."""
    model = _outline(network) if isinstance(network, str) else network
    if type(model) not in (VisionTransformer, VisionTransformerDistilled):
        return f"it is a {type(model).__name__}, not timm's VisionTransformer"
    if model.cls_token is None or model.global_pool != "token":
        return "it does not classify from a class token"
    if type(model.patch_embed) is not PatchEmbed:
        return "it has no plain patch embedding"
    if not isinstance(model.patch_drop, nn.Identity):
        return "it drops patches"
    if any(type(b) is not Block or type(b.attn) is not Attention for b in model.blocks):
        return "its blocks are not standard attention blocks"
    return None


def is_plain_vit(network: Network) -> bool:
    return vit_fault(network) is None


def patch_side(architecture: Architecture) -> int | None:
    """None unless it is a plain ViT."""
    outline = _outline(architecture.timm_name, **architecture.options.for_timm())
    return outline.patch_embed.patch_size[0] if is_plain_vit(outline) else None


def check_supported(network: Network) -> VisionTransformer:
    if fault := vit_fault(network):
        raise UserError(f"This method needs a ViT's blocks, but {fault}. {FITTING}")
    return network


def heads(network: Network) -> list[nn.Module]:
    classifier = network.get_classifier()
    return list(classifier) if isinstance(classifier, tuple) else [classifier]


def add_head(network: Network, num_classes: int, neck: bool = False) -> None:
    """A zero head, so that the first steps cannot push noise into pretrained weights."""
    network.reset_classifier(num_classes)
    for name, module in [*network.named_children()]:
        if neck and module in heads(network):
            network.add_module(name, NeckedHead(network.embed_dim, num_classes))
    for layer in (each for head in heads(network) for each in head.modules()):
        if isinstance(layer, nn.Linear | nn.Conv2d):
            for parameter in filter(torch.is_tensor, (layer.weight, layer.bias)):
                nn.init.zeros_(parameter)
