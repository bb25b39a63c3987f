"""The optimiser, its schedule and the precision that goes with them."""

import math
from typing import Any

import torch
from torch import nn

from pcam.devices import autocast, fastest_precision
from pcam.methods.base import Method
from pcam.networks.architecture import heads
from pcam.training.settings import TrainingSettings

_PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def schedule(step: int, total: int, warmup: float, hold: float = 0.0) -> float:
    """The learning rate's factor at `step`, from 0: a linear rise, a plateau and half a cosine."""
    rising, peak_ends = round(warmup * total), round((warmup + hold) * total)
    if step < peak_ends:
        return min((step + 1) / max(rising, 1), 1.0)
    return (1 + math.cos(math.pi * (step - peak_ends) / (total - peak_ends))) / 2


class Optimiser:
    def __init__(self, method: Method, settings: TrainingSettings, device: torch.device) -> None:
        self._settings, self._device = settings, device
        self._parameters = [p for p in method.parameters() if p.requires_grad]
        groups, fused = _groups(method, settings), device.type in ("cpu", "cuda")
        self._optimiser: torch.optim.Optimizer
        if settings.optimiser == "sgd":
            self._optimiser = torch.optim.SGD(groups, momentum=settings.momentum, fused=fused)
        else:
            self._optimiser = torch.optim.AdamW(groups, fused=fused)
        fastest = fastest_precision(device, method.vit.num_features)
        self.precision = _PRECISIONS.get(settings.precision, fastest)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.precision == torch.float16)

    def autocast(self) -> torch.autocast:
        return autocast(self._device, self.precision)

    def backward(self, loss: torch.Tensor) -> None:
        self._scaler.scale(loss / self._settings.accumulation).backward()

    def step(self, factor: float) -> None:
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak_lr"] * factor
        if self._settings.clip is not None:
            self._scaler.unscale_(self._optimiser)
            nn.utils.clip_grad_norm_(self._parameters, self._settings.clip)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return {
            "moments": self._optimiser.state_dict()["state"],
            "scale": self._scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The groups stay this machine's, as a run may resume on another kind of device.
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state["moments"]})
        if state["scale"]:
            self._scaler.load_state_dict(state["scale"])


def _groups(method: Method, settings: TrainingSettings) -> list[dict[str, Any]]:
    """Biases, norms and embeddings do not decay."""
    head_lr = settings.head_lr or settings.lr
    rates = dict.fromkeys(method.vit.parameters(), settings.lr)
    rates |= {p: head_lr for head in heads(method.vit) for p in head.parameters()}
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in method.named_parameters():
        if parameter.requires_grad:
            rate = rates.get(parameter, settings.discriminator_lr or head_lr)
            rate *= settings.bias_lr_factor if name.endswith(".bias") else 1
            decays = parameter.ndim > 1 and name.endswith(".weight")
            groups.setdefault((rate, settings.weight_decay * decays), []).append(parameter)
    return [
        {"params": parameters, "peak_lr": rate, "weight_decay": decay}
        for (rate, decay), parameters in groups.items()
    ]
