"""Tiny random ViTs, batches and image sets, shared by the tests."""

from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from pcam.data.batches import Batch, Task
from pcam.data.image_set import ImageSet
from pcam.data.image_table import NO_LABEL, ImageTable
from pcam.methods import NAMES, find_method
from pcam.methods.base import Method
from pcam.networks.architecture import Architecture, Options, create_network

M = TypeVar("M", bound=nn.Module)

TRAINED = [name for name in NAMES if issubclass(find_method(name), Method)]
"""The methods that hold a ViT and go through the training loop."""
STEPPING = [name for name in TRAINED if find_method(name).takes_steps]
SIZE = 16
SHAPE = {"patch_size": 4, "embed_dim": 16, "depth": 3, "num_heads": 2}
FAMILIES = {
    "vit": "vit_tiny_patch16_224",
    "deit": "deit_tiny_patch16_224",
    "distilled": "deit_tiny_distilled_patch16_224",
    "deit3": "deit3_small_patch16_224",
    "dinov2": "vit_small_patch14_dinov2",
    "registers": "vit_small_patch14_reg4_dinov2",
    "clip": "vit_base_patch16_clip_224",
}


def tiny_architecture(family: str = "vit", **options: Any) -> Architecture:
    return Architecture(
        timm_name=FAMILIES[family], image_size=SIZE, options=Options(**SHAPE | options)
    )


def tiny_vit(
    num_classes: int = 3, family: str = "vit", seed: int = 0, **options: Any
) -> VisionTransformer:
    """Three blocks on a 4 x 4 grid of patches, for 16-pixel images."""
    return randomise(deepcopy(_built(tiny_architecture(family, **options), num_classes)), seed)


@cache
def _built(architecture: Architecture, num_classes: int) -> VisionTransformer:
    with torch.random.fork_rng(devices=[]):  # or only the first caller would use up random numbers
        return create_network(architecture, num_classes)


@torch.no_grad()
def randomise(module: M, seed: int = 0) -> M:
    """Every parameter, since zero biases and a LayerScale of 1e-5 would hide mistakes."""
    random = torch.Generator().manual_seed(seed)
    for name, parameter in module.named_parameters():
        noise = torch.randn(parameter.shape, generator=random)
        if parameter.ndim == 1:
            parameter.copy_(0.2 * noise + (0 if name.endswith("bias") else 1))
        else:
            parameter.copy_(noise * parameter[0].numel() ** -0.5)
    return module


def random_images(count: int, seed: int = 0, size: int = SIZE) -> Tensor:
    return torch.randn(count, 3, size, size, generator=torch.Generator().manual_seed(seed))


def tiny_batch(count: int = 3, classes: int = 3) -> Batch:
    source, target = random_images(2 * count).chunk(2)
    labels = torch.arange(count) % classes
    return Batch(source, labels, target, (labels + 1) % classes)


def noise_set(folder: Path, count: int, seed: int = 0) -> ImageSet:
    """PNG files of noise, neither square nor of the model's size."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    paths = [folder / f"{number}.png" for number in range(count)]
    for path in paths:
        Image.fromarray(random.integers(0, 256, (20, 24, 3), dtype=np.uint8)).save(path)
    return ImageSet(paths)


def gradients(loss: Tensor, module: nn.Module) -> dict[str, Tensor]:
    """By name, and zero for a trainable parameter that the loss does not reach."""
    trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
    found = torch.autograd.grad(
        loss, [*trained.values()], retain_graph=True, materialize_grads=True
    )
    return dict(zip(trained, found, strict=True))


def assert_close(actual: Any, expected: Any) -> None:
    """Equal up to float32 rounding through a few blocks."""
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5)


def table_of(labels, target, given=0, unknown=False, images=None):
    """`target` is a count or its labels, and the last `given` of `labels` are the user's."""
    target = torch.full((target,), NO_LABEL) if isinstance(target, int) else target
    counts = torch.tensor([len(labels) - given, given, len(target)])
    return ImageTable(
        images or ImageSet([""] * int(counts.sum())),
        torch.cat([labels, target]),
        torch.arange(3).repeat_interleave(counts),
        torch.cat([torch.arange(len(labels)), torch.arange(len(target))]),
        [*map(str, range(int(labels.max()) + 1))],
        allows_unknown=unknown,
    )


def task_of(source, labels, target, target_labels=None, given=0):
    known = len(target) if target_labels is None else target_labels
    return Task(table_of(labels, known, given, images=source + target))
