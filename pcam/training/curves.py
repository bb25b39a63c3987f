"""The numbers that a run records."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcam import ranks
from pcam.errors import UserError


class Point(NamedTuple):
    step: int
    name: str
    value: float


class Curves:
    """Losses wait on the device until `flush`, so that no step waits for the host."""

    def __init__(self, on_point: Callable[[Point], None] | None = None) -> None:
        self.points: list[Point] = []
        self._on_point = on_point
        self._names: list[str] = []
        self._waiting: list[Tensor] = []

    def record(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.points.append(Point(step, name, float(value)))
            if self._on_point is not None:
                self._on_point(self.points[-1])

    def add_losses(self, losses: Mapping[str, Tensor]) -> None:
        self._names = list(losses)
        self._waiting.append(torch.stack([loss.detach().float() for loss in losses.values()]))

    def check(self, step: int) -> None:
        """Name the first loss that stopped being finite: the others follow it."""
        for losses in torch.stack(self._waiting).cpu() if self._waiting else []:
            finite = losses.isfinite().tolist()
            if not all(finite):
                names = " and ".join(n for n, ok in zip(self._names, finite, strict=True) if not ok)
                raise UserError(
                    f"The {names} loss stopped being finite by step {step}. Lower the learning "
                    "rate or that term's weight, or set precision to fp32."
                )

    def flush(self, step: int) -> float:
        """Record the mean of each waiting loss, and return their sum."""
        self.check(step)
        means = ranks.average(torch.stack(self._waiting).mean(dim=0)).tolist()
        self._waiting = []
        named = {f"loss/{name}": mean for name, mean in zip(self._names, means, strict=True)}
        self.record(step, named | {"loss/total": sum(means)})
        return sum(means)

    def state_dict(self) -> dict[str, Any]:
        points = [tuple(point) for point in self.points]
        return {"points": points, "names": self._names, "waiting": self._waiting}

    def load_state_dict(self, state: Mapping[str, Any], device: torch.device) -> None:
        for step, name, value in state["points"]:
            self.record(step, {name: value})
        self._names = state["names"]
        self._waiting = [losses.to(device) for losses in state["waiting"]]
