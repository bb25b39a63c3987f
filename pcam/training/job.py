"""A model with all that its training needs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import timm
import torch
from torch import Tensor

from pcam.data.batches import RoundData, Task
from pcam.methods.base import Inference, Method
from pcam.model import Classifier
from pcam.networks.layers import freeze_norms
from pcam.runtime import RuntimeSettings
from pcam.training.checkpoints import Checkpoints
from pcam.training.curves import Point
from pcam.training.settings import TrainingSettings
from pcam.training.trainer import Hooks, Trainer


@dataclass(frozen=True)
class Training:
    model: Classifier
    task: Task
    settings: TrainingSettings
    seed: int
    runtime: RuntimeSettings
    first_round: RoundData = field(default_factory=RoundData)
    labels_before: Tensor | None = None
    judge: Callable[[Inference], float] | None = None

    def run(
        self,
        title: str,
        checkpoints: Checkpoints | None = None,
        on_point: Callable[[Point], None] | None = None,
    ) -> Trainer:
        """Trains `model` in place."""
        method, runtime = self.model.method, self.runtime
        assert isinstance(method, Method)
        if self.settings.frozen_norms:
            freeze_norms(method.vit)
        if runtime.gradient_checkpointing:
            method.vit.set_grad_checkpointing()
        method.flex_attention = runtime.flex_attention
        loader = runtime.training_loader(self.model.card.preprocessing)
        hooks = Hooks(checkpoints, on_point, self.judge, runtime.compile)
        trainer = Trainer(method, self.task, self.settings, loader, self.seed, hooks)
        trainer.run(self.first_round, self.labels_before, title)
        return trainer


Train = Callable[[Training], Trainer]
"""Runs a training: plainly in memory, and with checkpoints in a stage."""


def provenance(seed: int, parameters: dict[str, Any], data: dict[str, str]) -> dict[str, Any]:
    """For a model's card. `data` holds a digest of each domain's images."""
    versions = {"torch": str(torch.__version__), "timm": timm.__version__}
    return {"seed": seed, "parameters": parameters, "data": data, "versions": versions}
