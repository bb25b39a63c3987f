"""The estimates of accuracy in the outputs of `benchmarks.domains`, against the truth."""

from collections.abc import Iterator
from statistics import mean
from typing import NamedTuple

from benchmarks.markdown import table
from benchmarks.outputs import JUDGED, Cases, Outputs
from pcam.judging.estimate import Estimate


class Checked(NamedTuple):
    name: str
    estimate: Estimate
    accuracy: float
    confidence: float
    """The mean, before any temperature, which is the simplest estimate."""

    @property
    def holds(self) -> bool:
        return self.estimate.low <= self.accuracy <= self.estimate.high

    def __str__(self) -> str:
        said = f"{self.estimate.accuracy:.1f} ({self.estimate.low:.0f} to {self.estimate.high:.0f})"
        return f"`{self.name}` | {self.accuracy:.1f} | {said}"


def checked(outputs: Outputs) -> tuple[Checked | None, Checked | None]:
    """The recommended model, and the best student. On the target, where there are no new images."""
    verdict, new = outputs.verdict(JUDGED), outputs.task.new_truth is not None

    def of(name: str | None) -> Checked | None:
        if name is None or name not in verdict.estimates:
            return None
        answers = outputs.answers[name]
        confidence = (answers.target if answers.new is None else answers.new).amax(dim=1).mean()
        accuracy = outputs.accuracy(name, new) or 0.0
        return Checked(name, verdict.estimates[name], accuracy, 100 * float(confidence))

    students = [n for n, each in outputs.answers.items() if each.model and each.model.is_student]
    best = max(students, key=lambda name: outputs.accuracy(name, new) or 0.0, default=None)
    return of(verdict.recommended), of(best)


def estimate_tables(cases: Cases) -> Iterator[str]:
    found = {key: checked(each) for key, each in cases.items() if "teacher" in each.answers}
    head = ["Task", "Recommended", "Accuracy", "Estimate", "Best student", "Accuracy", "Estimate"]
    yield table(
        head, *([", ".join(k), *(str(e or " | | ") for e in both)] for k, both in found.items())
    )
    groups = {
        "Recommended": [both[0] for key, both in found.items() if key[1] == "whole"],
        "Best student": [both[1] for key, both in found.items() if key[1] == "whole"],
        "Recommended, in variants": [both[0] for key, both in found.items() if key[1] != "whole"],
    }
    head = ["", "Cases", "Estimated", "Mean error", "That of the confidence", "Ranges that hold"]
    yield table(
        [*head, "Mean width"], *([n, *_summary(each)] for n, each in groups.items() if any(each))
    )


def _summary(cases: list[Checked | None]) -> list[str]:
    given = [each for each in cases if each]
    return [
        str(len(cases)),
        str(len(given)),
        f"{mean(abs(each.estimate.accuracy - each.accuracy) for each in given):.1f}",
        f"{mean(abs(each.confidence - each.accuracy) for each in given):.1f}",
        str(sum(each.holds for each in given)),
        f"{mean(each.estimate.high - each.estimate.low for each in given):.1f}",
    ]
