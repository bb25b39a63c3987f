"""The `cpu` preset's work in bfloat16 against float32: `python -m benchmarks.precision`.

Weights and images are random. It also gives the frozen blocks' share of a step.
"""

import json
from collections.abc import Callable
from functools import partial

import torch

from pcam.config.recipes import resolve_recipes
from pcam.data.batches import Batch
from pcam.devices import autocast
from pcam.methods.base import Method
from pcam.networks import blocks
from pcam.networks.architecture import Architecture, create_network
from pcam.networks.layers import freeze
from pcam.steps.adapt import Recipe
from pcam.training.optimiser import Optimiser

from .presets import preset_experiment
from .timing import interleaved, ratio

_CLASSES, _REPEATS, _CPU = 12, 5, torch.device("cpu")


def measure(recipe: Recipe, size: int) -> dict[str, float]:
    assert recipe.training and issubclass(recipe.kind, Method)
    vit = create_network(
        Architecture(timm_name="vit_small_patch14_dinov2", image_size=size), _CLASSES
    )
    freeze(vit, recipe.training.frozen_blocks)
    method, count = recipe.kind(vit, recipe.settings).train(), recipe.training.batch_size
    images, labels = torch.randn(2 * count, 3, size, size), torch.arange(count) % _CLASSES

    def step(optimiser: Optimiser) -> None:
        with optimiser.autocast():
            losses = method(Batch(images[:count], labels, images[count:], labels), 0.5)
        optimiser.backward(torch.stack([*losses.values()]).sum())
        optimiser.step(1.0)

    @torch.no_grad()
    def forward(precision: torch.dtype, depth: int | None = None) -> None:
        with autocast(_CPU, precision):
            vit.blocks[:depth](blocks.embed(vit, images))

    rivals: dict[str, Callable[[], None]] = {}
    for name, precision in (("fp32", torch.float32), ("bf16", torch.bfloat16)):
        settings = recipe.training.model_copy(update={"precision": name})
        rivals[f"{name} step"] = partial(step, Optimiser(method, settings, _CPU))
        rivals[f"{name} pass"] = partial(forward, precision)
    rivals["frozen"] = partial(forward, torch.bfloat16, recipe.training.frozen_blocks)
    times = interleaved(rivals, _REPEATS)
    return {
        "step_speedup": ratio(times, "fp32 step", "bf16 step"),
        "pass_speedup": ratio(times, "fp32 pass", "bf16 pass"),
        "frozen_share_of_a_step": ratio(times, "frozen", "bf16 step"),
    }


def main() -> None:
    experiment = preset_experiment("cpu")
    recipes = resolve_recipes(experiment, [])
    for name in ("pcam", "fftat"):
        recipe = recipes[name]
        print(name, json.dumps(measure(recipe, experiment.backbone.image_size)), flush=True)


if __name__ == "__main__":
    main()
