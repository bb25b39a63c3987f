"""A preset's whole training loop, data included: `python -m benchmarks.throughput`.

It gives images a second, the share of the time spent waiting for data, and peak memory, beside
the textbook CDTrans in the same loop. `--loader` times the host's part of loading alone. Weights
and images are made up, so it needs no network, and neither DVC, Prefect, MLflow nor FAISS.
"""

import json
from argparse import ArgumentParser, Namespace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import torch
from PIL import Image

from pcam.config.recipes import resolve_recipes
from pcam.data.batches import Batches, RoundData, Task
from pcam.data.feeding import feed
from pcam.data.image_set import ImageSet
from pcam.data.image_table import ImageTable
from pcam.data.loading import Loader
from pcam.data.views import Preprocessing
from pcam.methods.base import Method
from pcam.networks.architecture import Architecture, create_network
from pcam.networks.layers import freeze
from pcam.training.optimiser import Optimiser
from pcam.training.settings import TrainingSettings

from .presets import preset_experiment
from .textbook import TextbookCDTrans
from .timing import now

_MODELS = {"gpu": "vit_base_patch14_dinov2", "cpu": "vit_small_patch14_dinov2"}
_CLASSES, _IMAGES, _PHOTOGRAPH = 12, 1024, (500, 375)
_WARM_UP = 5


def write_domain(folder: Path, seed: int) -> ImageSet:
    """JPEGs of smooth noise, which take about as many bytes as photographs."""
    random = np.random.default_rng(seed)
    paths = [folder / f"{seed}_{number}.jpg" for number in range(_IMAGES)]
    for path in paths:
        coarse = Image.fromarray(random.integers(0, 256, (48, 64, 3), dtype=np.uint8))
        coarse.resize(_PHOTOGRAPH).save(path, quality=85)
    return ImageSet(paths)


def loop_figures(
    method: Method, training: TrainingSettings, batches: Batches, loader: Loader, steps: int
) -> dict[str, float]:
    """Waiting is the time that the same steps save when one batch is at hand for them all."""
    device = loader.device
    optimiser = Optimiser(method.to(device).train(), training, device)
    progress = torch.full((), 0.5, device=device)

    def seconds(loaded: Any) -> float:
        for number, batch in enumerate(islice(loaded, _WARM_UP + steps)):
            if number == _WARM_UP:
                started = now()
            with optimiser.autocast():
                losses = method(batch, progress)
            optimiser.backward(torch.stack([*losses.values()]).sum())
            optimiser.step(1.0)
        return now() - started

    numbers = range(_WARM_UP + steps)
    at_hand = [*loader.load(batches, range(_IMAGES // batches.batch_size))][:1] * len(numbers)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    keeps_nothing = Loader(loader.preprocessing, device, loader.workers)
    rounds = [
        [
            seconds(each)
            for each in (
                at_hand,
                loader.load(batches, numbers),
                keeps_nothing.load(batches, numbers),
            )
        ]
        for _ in range(3)
    ]
    bare, kept, decoding = np.median(rounds, axis=0).tolist()
    figures = {
        "images_per_second": round(2 * batches.batch_size * steps / kept),
        "waiting": round(1 - bare / kept, 3),
        "waiting_if_nothing_is_kept": round(1 - bare / decoding, 3),
    }
    if device.type == "cuda":
        figures["peak_gb"] = round(torch.cuda.max_memory_allocated() / 1e9, 2)
    return figures


def loader_figures(batches: Batches, loader: Loader) -> dict[str, int]:
    """Images a second, as far as the canvases that go to the device."""
    rates, count = [], _IMAGES // batches.batch_size
    for numbers in (range(count), range(count, 5 * count)):
        started = perf_counter()
        plans = ((None, [batches[number].canvases]) for number in numbers)
        images = sum(len(each) for _, (each,) in feed(plans, loader.kept, loader.workers, False))
        rates.append(round(images / (perf_counter() - started)))
    return {"first_epoch": rates[0], "later_epochs": rates[1]}


def measure(given: Namespace, folder: Path) -> dict[str, Any]:
    experiment = preset_experiment(given.preset)
    size, settings = experiment.backbone.image_size, experiment.adapt
    runtime = experiment.runtime.model_copy(update={"workers": given.workers, "decoded_gb": 1})
    loader = runtime.training_loader(Preprocessing(size=size))
    labels = torch.arange(_IMAGES) % _CLASSES
    task = Task(
        ImageTable.of(
            write_domain(folder, 0), [*map(str, labels.tolist())], write_domain(folder, 1)
        )
    )
    drawn = RoundData(pseudo_labels=labels)
    batches = Batches(task, drawn, settings.batch_size, size, settings.augmentation, 0)
    if given.loader:
        return loader_figures(batches, loader)
    recipes, found = resolve_recipes(experiment, []), {}
    for name in ("textbook cdtrans", "cdtrans", "pcam", "fftat"):
        recipe = recipes[name.split()[-1]]
        assert recipe.training and issubclass(recipe.kind, Method)
        training = recipe.training
        if given.precision:
            training = training.model_copy(update={"precision": given.precision})
        vit = create_network(
            Architecture(timm_name=_MODELS[given.preset], image_size=size), _CLASSES
        )
        freeze(vit, training.frozen_blocks)
        method = (TextbookCDTrans if " " in name else recipe.kind)(vit, recipe.settings)
        if given.compile and " " not in name:
            method.compile()
        found[name] = loop_figures(method, training, batches, loader, given.steps)
    textbook = found["textbook cdtrans"]["images_per_second"]
    for figures in found.values():
        figures["over_textbook_cdtrans"] = round(figures["images_per_second"] / textbook, 2)
    on_gpu = loader.device.type == "cuda"
    return {"device": torch.cuda.get_device_name() if on_gpu else loader.device.type, **found}


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=_MODELS, default="gpu")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--precision", choices=("fp32", "bf16", "fp16"))
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--loader", action="store_true")
    given = parser.parse_args(arguments)
    with TemporaryDirectory() as folder:
        print(json.dumps(measure(given, Path(folder))))


if __name__ == "__main__":
    main()
