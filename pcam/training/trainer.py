"""The only training loop. It knows no concrete method."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pcam import ranks
from pcam.data.batches import Batch, Batches, RoundData, Task
from pcam.data.loading import Loader
from pcam.data.views import foreground_rate
from pcam.devices import seed_generators, working_on
from pcam.errors import UserError, memory_advice
from pcam.methods.base import Inference, Method
from pcam.networks.layers import share_statistics
from pcam.progress import Progress
from pcam.training.checkpoints import Checkpoints, Terminated, Termination
from pcam.training.curves import Curves, Point
from pcam.training.optimiser import Optimiser, schedule
from pcam.training.settings import TrainingSettings

_POINTS_A_CURVE = 200
_LEAST_STEPS_A_POINT = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hooks:
    checkpoints: Checkpoints | None = None
    on_point: Callable[[Point], None] | None = None
    judge: Callable[[Inference], float] | None = None
    """Scores the model's inference on the target, without labels. `keep: best` needs it."""
    compile: bool = False


class Trainer:
    """Trains `method` in place. All chance comes from `seed` and the step's number.

    After `run`, `inference` is the kept model's on the target, and `kept_step` is its step.
    `round_labels` are each round's predictions for the target. `seconds` is the time that it has
    trained, over all attempts, and `test_seconds` that of its last pass over the target.
    """

    def __init__(
        self,
        method: Method,
        task: Task,
        settings: TrainingSettings,
        loader: Loader,
        seed: int = 0,
        hooks: Hooks | None = None,
    ) -> None:
        self._share = settings.batch_share(ranks.count())
        self.method = method.to(loader.device)
        self._task, self._settings, self._loader, self._seed = task, settings, loader, seed
        self._drawn = task if method.uses_target else Task(task.table.without_target())
        self._hooks = hooks or Hooks()
        self._optimiser = Optimiser(method, settings, loader.device)
        self._quick_loader = replace(loader, precision=self._optimiser.precision)
        images = max(len(task.source), len(self._drawn.target))
        self.total = settings.total_steps(images) if method.takes_steps else 0
        self._rounds = max(1, min(settings.rounds, self.total))
        # A point waits for the device, which then idles until the host has caught up.
        least = _LEAST_STEPS_A_POINT if loader.device.type == "cuda" else 1
        self._steps_a_point = max(least, self.total // _POINTS_A_CURVE)
        self.curves = Curves(self._hooks.on_point)
        self.step = self.round = self.kept_step = 0
        self.seconds = self.test_seconds = self._counted_until = 0.0
        self.round_data: RoundData | None = None
        self.inference: Inference | None = None
        self.round_labels: list[Tensor] = []
        self._start: Tensor | None = None
        self._best: dict[str, Any] | None = None
        self._termination = Termination(enabled=self._hooks.checkpoints is not None)

    def run(
        self, given: RoundData | None = None, start: Tensor | None = None, title: str = "training"
    ) -> None:
        """`given` holds pairs made beforehand. Churn is first counted from the labels `start`."""
        self._start = start
        self._resume()
        network, self._counted_until = self._network(), perf_counter()
        with self._termination, working_on(self._loader.device):
            try:
                if self.round_data is None:
                    self._prepare(given or RoundData())
                with Progress(title, self.total, self.step) as progress:
                    while self.round < self._rounds:
                        self._train_round(network, progress)
                        self._end_round()
                        self._pause()
            except Terminated:
                self._save()
                log.warning("Terminated at step %d. The next run resumes there.", self.step)
                raise
        if self._best is not None:
            self.method.load_state_dict(self._best["weights"])
        self.method.eval()

    def state_dict(self) -> dict[str, Any]:
        """Its keys are a stored format."""
        return {
            "method": self.method.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "curves": self.curves.state_dict(),
            "position": (self.step, self.round, self.kept_step),
            "curriculum": self.round_data and self.round_data.state_dict(),
            "outlook": self.inference and tuple(self.inference),
            "round_labels": self.round_labels,
            "best": self._best,
            "seconds": (self.seconds, self.test_seconds),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.method.load_state_dict(state["method"])
        self._optimiser.load_state_dict(state["optimiser"])
        self.curves.load_state_dict(state["curves"], self._loader.device)
        self.step, self.round, self.kept_step = state["position"]
        self.round_data = state["curriculum"] and RoundData(**state["curriculum"])
        self.inference = state["outlook"] and Inference(*state["outlook"])
        self.round_labels, self._best = state["round_labels"], state["best"]
        self.seconds, self.test_seconds = state.get("seconds", (0.0, 0.0))

    def _resume(self) -> None:
        checkpoints = self._hooks.checkpoints
        state = ranks.from_first(checkpoints.load() if checkpoints and not ranks.rank() else None)
        if state is not None:
            self.load_state_dict(state)
            log.info("Resuming from the checkpoint at step %d of %d.", self.step, self.total)

    def _network(self) -> nn.Module:
        if self._hooks.compile:
            self.method.compile()
        if ranks.count() == 1:
            return self.method
        return DistributedDataParallel(self.method, broadcast_buffers=False)

    def _prepare(self, given: RoundData) -> None:
        self.method.eval()
        with self._termination.allowed():
            round_data = self.method.prepare(self._task, self._quick_loader, given)
        self._adopt(round_data)
        self._pause()

    def _train_round(self, network: nn.Module, progress: Progress) -> None:
        settings, end = self._settings, self.total * (self.round + 1) // self._rounds
        assert self.round_data is not None
        preprocessing = self._loader.preprocessing
        batches = Batches(
            self._drawn,
            self.round_data,
            self._share,
            preprocessing.size,
            settings.augmentation,
            self._seed,
            preprocessing.centre_crop,
        )
        a_step = settings.accumulation * ranks.count()
        numbers = range(self.step * a_step + ranks.rank(), end * a_step, ranks.count())
        self.method.train()
        with closing(self._loader.load(batches, numbers)) as loaded:
            while self.step < end:
                with memory_advice(settings.smaller_steps(ranks.count())):
                    factor = self._take_step(network, loaded)
                if self.step == end or self.step % self._steps_a_point == 0:
                    progress.note(f"loss {self.curves.flush(self.step):.3f}")
                    self.curves.record(self.step, {"lr": settings.lr * factor})
                progress.advance()
                self._pause()

    def _take_step(self, network: nn.Module, loaded: Iterator[Batch]) -> float:
        """Returns the learning rate's factor."""
        factor = schedule(self.step, self.total, self._settings.warmup, self._settings.hold)
        seeds = np.random.SeedSequence([self._seed, self.step, ranks.rank()])
        seed_generators(self._loader.device, int(seeds.generate_state(1)[0]))
        for remaining in reversed(range(self._settings.accumulation)):
            self._backward(network, next(loaded), synchronise=not remaining)
        self._optimiser.step(factor)
        self.step += 1
        return factor

    def _backward(self, network: nn.Module, batch: Batch, synchronise: bool) -> None:
        waits = isinstance(network, DistributedDataParallel) and not synchronise
        done = torch.full((), self.step / self.total, device=self._loader.device)
        with network.no_sync() if waits else nullcontext():  # type: ignore[operator]
            with self._optimiser.autocast():
                losses = network(batch, done)
            self._optimiser.backward(_objective(losses, self.method))
        self.curves.add_losses(losses)

    def _end_round(self) -> None:
        if not torch.stack([each.isfinite().all() for each in self.method.parameters()]).all():
            raise UserError(
                f"The weights stopped being finite by step {self.step}. Lower the learning rate."
            )
        share_statistics(self.method)
        task, round_data = self._task, self.round_data
        if not task.target or round_data is None:
            self.round, self.kept_step = self.round + 1, self.step
            return
        last = self.round + 1 == self._rounds
        self.method.eval()
        may_be_kept = last or self._settings.keep == "best"
        with self._termination.allowed():
            loader = self.method.as_shipped(self._loader) if may_be_kept else self._quick_loader
            started = perf_counter()
            inference = self.method.predict_domain(task.target, loader)
            self.test_seconds = perf_counter() - started
            if not last:
                round_data = self.method.refresh(task, self._quick_loader, round_data, inference)
        self._consider(inference)
        if not last:
            self._adopt(round_data)
        self.round += 1

    def _consider(self, inference: Inference) -> None:
        labels, judge = inference.logits.argmax(dim=1), self._hooks.judge
        before = self.round_labels[-1] if self.round_labels else self._start
        if before is not None:
            self.curves.record(self.step, {"prediction_churn": _changed(labels, before)})
        self.round_labels.append(labels)
        if judge is not None:
            score = judge(inference)
            self.curves.record(self.step, {"label_free_score": score})
            if self._settings.keep == "best":
                if self._best is not None and score < self._best["score"]:
                    return
                weights = {k: v.cpu().clone() for k, v in self.method.state_dict().items()}
                self._best = {"score": score, "weights": weights}
        self.inference, self.kept_step = inference, self.step

    def _adopt(self, round_data: RoundData) -> None:
        # Whatever the method has chosen, foreign images and those set aside enter no batch.
        usable = self._task.table.trained_on
        if (pairs := round_data.pairs) is not None:
            round_data = replace(round_data, pairs=pairs[torch.isin(pairs[:, 1], usable)])
        if (rows := round_data.target_rows) is not None:
            round_data = replace(round_data, target_rows=rows[torch.isin(rows, usable)])
        previous, self.round_data = self.round_data, round_data
        if round_data.pseudo_labels is None:
            return
        before, values = self._start if previous is None else previous.pseudo_labels, {}
        if (pairs := round_data.pairs) is not None:
            values = {
                "pair_count": len(pairs),
                "pair_coverage": len(pairs[:, 1].unique()) / len(usable),
                "foreground_rate/source": self._foreground_rate(round_data.source_boxes),
                "foreground_rate/target": self._foreground_rate(round_data.target_boxes),
            }
        if before is not None:
            values["pseudo_label_churn"] = _changed(round_data.pseudo_labels, before)
        self.curves.record(self.step, values)

    def _foreground_rate(self, boxes: Tensor | None) -> float:
        return foreground_rate(boxes, self._loader.preprocessing)

    def _pause(self) -> None:
        """A point at which the state is whole."""
        now = perf_counter()
        self.seconds, self._counted_until = self.seconds + now - self._counted_until, now
        self._termination.check()
        if self._hooks.checkpoints is not None and self._hooks.checkpoints.due:
            self._save()

    def _save(self) -> None:
        if self._hooks.checkpoints is not None and ranks.rank() == 0:
            self.curves.check(self.step)
            self._hooks.checkpoints.save(self.state_dict())


def _objective(losses: object, method: Method) -> Tensor:
    terms = [*losses.values()] if isinstance(losses, dict) else []
    if not terms or not all(isinstance(term, Tensor) and term.ndim == 0 for term in terms):
        raise UserError(
            f"{type(method).__name__}.forward must return a dict from names to losses, each a "
            "tensor of one number. Take the mean over the batch."
        )
    return torch.stack(terms).sum()


def _changed(labels: Tensor, before: Tensor) -> float:
    return (labels != before).float().mean().item()
