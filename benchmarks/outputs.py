"""What `benchmarks.domains` stores of each task. The files are pickles, so open only your own."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from pcam.data.image_table import ImageTable
from pcam.files import replacing
from pcam.judging.verdict import Verdict
from pcam.methods import BASELINE
from pcam.steps.extract import SourceModelFeatures
from pcam.steps.judge import FinishedModel, judge
from pcam.steps.label import TaskLabels

T = TypeVar("T")
JUDGED = ["teacher", "pcam", "fftat", "self_training"]


class Answers(NamedTuple):
    """Class probabilities."""

    target: Tensor
    new: Tensor | None
    model: FinishedModel | None = None
    """None for a simple baseline, which the verdict does not see."""


class Labelled(NamedTuple):
    table: ImageTable
    extracted: SourceModelFeatures
    labels: TaskLabels
    truth: Tensor
    new_truth: Tensor | None


class Outputs(NamedTuple):
    task: Labelled
    answers: dict[str, Answers]

    def accuracy(self, name: str, new: bool) -> float | None:
        found = self.answers.get(name)
        chances = found and (found.new if new else found.target)
        truth = self.task.new_truth if new else self.task.truth
        if not isinstance(chances, Tensor) or truth is None:
            return None
        return 100 * float((chances.argmax(dim=1) == truth).float().mean())

    def verdict(self, methods: list[str]) -> Verdict:
        names = [BASELINE, *(name for name in methods if name in self.answers)]
        models = {name: model for name in names if (model := self.answers[name].model)}
        table, extracted, labels = self.task[:3]
        return judge(models, table, extracted, labels.judged_by, labels.course)

    def loss(self, chosen: str) -> float:
        """What a choice loses against the best model: on new images, where the task has any."""
        new, names = self.task.new_truth is not None, {BASELINE, *JUDGED} & self.answers.keys()
        found = {name: self.accuracy(name, new) or 0.0 for name in names}
        return max(found.values()) - found[chosen]


Cases = Mapping[tuple[str, str], Outputs]
"""By task and variant."""


def stored(file: Path, make: Callable[[], T]) -> T:
    if not file.exists():
        made = make()
        with replacing(file) as draft:
            torch.save(made, draft)
    return _load(file)


def read_outputs(folder: Path) -> Cases:
    return {
        (file.parent.parent.name, file.parent.name): Outputs(
            _load(file), {each.stem: _load(each) for each in file.parent.glob("answers/*.pt")}
        )
        for file in sorted(folder.glob("*/*/labelled.pt"))
    }


def _load(file: Path) -> Any:
    return torch.load(file, weights_only=False, mmap=True)
