"""A training step of each method, beside its textbook form and a plain ViT's.

`python -m benchmarks.step --json`. Weights and images are random, so it needs no network, and
neither DVC, Prefect, MLflow nor FAISS.
"""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any, cast

import timm
import torch
from torch import Tensor

from pcam.data.batches import Batch
from pcam.devices import pick_device
from pcam.methods import find_method
from pcam.methods.base import Method, both_domains
from pcam.training.optimiser import Optimiser
from pcam.training.settings import TrainingSettings

from .textbook import TEXTBOOK
from .timing import interleaved, ratio

_CLASSES = 12


class PlainViT(Method):
    """timm's own forward pass, on as many images as a method's step."""

    def forward(self, batch: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        logits = self.vit(both_domains(batch))
        return {"source": self.source_loss(logits, batch.source_labels.repeat(2))}


def make_step(kind: type[Method], given: Namespace, batch: Batch) -> Callable[[], None]:
    device = batch.source.device
    torch.manual_seed(0)
    vit = timm.create_model(given.model, num_classes=_CLASSES, img_size=given.size)
    vit.set_grad_checkpointing(given.checkpointing)  # type: ignore[operator]
    method = kind(vit).to(device).train()
    method.flex_attention = given.flex
    if given.compile:
        method.compile()
    optimiser = Optimiser(method, TrainingSettings(steps=1, optimiser="sgd"), device)
    progress = torch.full((), 0.5, device=device)

    def step() -> None:
        with optimiser.autocast():
            losses = method(batch, progress)
        optimiser.backward(torch.stack([*losses.values()]).sum())
        optimiser.step(1.0)

    return step


def measure(given: Namespace) -> dict[str, Any]:
    device = pick_device(given.device)
    on_gpu = device.type == "cuda"
    given.model = given.model or f"vit_{'base' if on_gpu else 'small'}_patch16_224"
    pairs = given.batch_size or (64 if on_gpu else 4)
    source, target = torch.randn(2, pairs, 3, given.size, given.size, device=device)
    labels = torch.arange(pairs, device=device) % _CLASSES
    step_of = partial(make_step, given=given, batch=Batch(source, labels, target, labels))
    steps = {f"textbook {name}": step_of(kind) for name, kind in TEXTBOOK.items()}
    steps |= {name: step_of(cast(type[Method], find_method(name))) for name in TEXTBOOK} | {
        "plain": step_of(PlainViT)
    }
    times = interleaved(steps, given.repeats, warm_up=3 if on_gpu else 1)
    figures = {
        "device": torch.cuda.get_device_name(device) if on_gpu else device.type,
        "model": given.model,
        "batch_size": pairs,
        "speedup_over_textbook": {n: ratio(times, f"textbook {n}", n) for n in TEXTBOOK},
        "pcam_over_cdtrans": ratio(times, "pcam", "cdtrans"),
        "over_plain_vit": {name: ratio(times, name, "plain") for name in TEXTBOOK},
        "images_per_second": {n: round(2 * pairs / median(t), 1) for n, t in times.items()},
    }
    if on_gpu:
        figures["step_memory_gb"] = {name: _step_memory(step) for name, step in steps.items()}
    return figures


def _step_memory(step: Callable[[], None]) -> float:
    """The peak above the weights and moments, which all the rivals hold at once."""
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    step()
    return round((torch.cuda.max_memory_allocated() - held) / 1e9, 2)


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one line")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--model", help="a timm ViT (default: ViT-S/16, or ViT-B/16 on a GPU)")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument(
        "--batch-size", type=int, help="of each domain (default: 4, or 64 on a GPU)"
    )
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--checkpointing", action="store_true")
    parser.add_argument("--flex", action="store_true", help="FlexAttention for FFTAT, on a GPU")
    given = parser.parse_args(arguments)
    print(json.dumps(measure(given), indent=None if given.json else 2))


if __name__ == "__main__":
    main()
