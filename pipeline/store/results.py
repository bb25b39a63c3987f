"""What judging has stored: each run's scores, each task's verdict, and both for one run."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import ConfigDict, Field

from pcam.hashing import digest, file_hash
from pcam.judging.estimate import Estimate, Gap
from pcam.judging.metrics import Cost
from pcam.judging.scoring import Scores
from pcam.judging.wording import LABEL_A_SAMPLE

from . import layout
from .record import Record
from .runs import RUN_FILE, Curves, Points, RunOrigin, RunRecord
from .tables import Column, Table

_FIGURES = ("accuracy", "accuracy_low", "accuracy_high", "mean_class_accuracy", "images")
EVALUATION_FILE = "evaluation.json"


class RoundScores(Record):
    accuracy: list[float]
    mean_class_accuracy: list[float]


class Evaluation(Record):
    """Scores are None where no image has a label."""

    classes: list[str]
    target: Scores | None
    rounds: RoundScores | None = None
    held_out: Scores | None = None
    given: int = 0
    """Images of the target that are left out of the scores, as their labels were trained on."""
    source_copies: int = 0
    """Those that are left out, as the source has them too."""
    unlabelled: int = 0
    from_sample: Estimate | None = None
    """Where only some of the target's images have labels, and those are a random sample."""

    @property
    def speaks_for_target(self) -> bool:
        """Whether its scores are of more than the images that someone chose to label."""
        return bool(self.held_out or self.from_sample or (self.target and not self.unlabelled))


class Answers(Table):
    """A model's answers on the target and on any held-out images, for later comparisons."""

    FILE = "answers.parquet"
    sha256 = Column()
    answer = Column()
    model = Column()
    """The hash of its card."""

    def of(self, model: Path) -> dict[str, int]:
        """Empty unless they are this model's."""
        if not self.file.exists() or self.model[0] != file_hash(model / layout.MODEL_CARD):
            return {}
        return dict(zip(self.sha256.tolist(), self.answer.tolist(), strict=True))


class LabelFreeScores(Record):
    score: float
    cluster_agreement: float
    reverse_validation: float


class Verdict(Record):
    """What `pcam.steps.judge` has found, in words."""

    model_config = ConfigDict(extra="allow")  # so that an earlier release's is read whole

    recommended: str
    reason: str
    scores: dict[str, LabelFreeScores]
    warnings: dict[str, list[str]]
    best_small: str | None = None
    """The best of the models that are one network, and not the teachers."""
    best_of_all: str | None = None
    """Where the budget rules it out."""
    over_budget: list[str] = Field(default_factory=list)
    costs: dict[str, Cost] = Field(default_factory=dict)
    estimates: dict[str, Estimate] = Field(default_factory=dict)
    """Of each method's accuracy on new images, without labels. Empty where they are withheld."""
    gaps: dict[str, Gap] = Field(default_factory=dict)
    withheld: str | None = None
    """Why there are no estimates, and what to do about it."""
    notes: list[str] = Field(default_factory=list)
    """Warnings about the target itself, whichever model is used."""
    wrong_labels: int = 0
    audit: str | None = None
    """That number, in a sentence."""


class Verdicts(Record):
    seeds: dict[str, Verdict]


@dataclass(frozen=True)
class Result:
    run: layout.Run
    record: RunRecord
    evaluation: Evaluation
    verdict: Verdict

    @property
    def recommended(self) -> bool:
        return self.verdict.recommended == self.run.method

    @property
    def key(self) -> str:
        return tracking_key(self.run, self.record)

    @property
    def warnings(self) -> list[str]:
        """Without the advice to label a sample, where held-out images have measured the model."""
        warnings = self.verdict.warnings[self.run.method]
        return [w.replace(LABEL_A_SAMPLE, "") if self.evaluation.held_out else w for w in warnings]

    @property
    def label_free(self) -> LabelFreeScores:
        return self.verdict.scores[self.run.method]

    @property
    def cost(self) -> Cost | None:
        return self.verdict.costs.get(self.run.method)

    @property
    def estimate(self) -> Estimate | None:
        """From a labelled sample if the target has one, and otherwise without labels."""
        sample, gap = self.evaluation.from_sample, self.verdict.gaps.get(self.run.method)
        if sample and gap:
            return sample.less(gap)
        return sample or self.verdict.estimates.get(self.run.method)

    @property
    def metrics(self) -> dict[str, float]:
        """The final figures. Accuracies are absent without labels."""
        metrics = {f"label_free/{name}": value for name, value in self.label_free}
        metrics |= {f"cost/{name}": value for name, value in self.cost or ()}
        evaluation = self.evaluation
        for scores, prefix in ((evaluation.target, ""), (evaluation.held_out, "held_out/")):
            if scores:
                metrics |= {prefix + name: getattr(scores, name) for name in _FIGURES}
                if scores.calibration_error is not None:
                    metrics[prefix + "calibration_error"] = scores.calibration_error
                if scores.foreign:
                    metrics[prefix + "accuracy_of_all"] = scores.foreign.accuracy_of_all
                    metrics[prefix + "h_score"] = scores.foreign.h_score
        if estimate := self.estimate:
            metrics["estimated_accuracy"] = estimate.accuracy
            metrics |= {"estimate_low": estimate.low, "estimate_high": estimate.high}
        return metrics

    def points(self) -> Points:
        return Curves(self.run.record).points()


def tracking_key(run: layout.Run, origin: RunOrigin) -> str:
    """The `pcam.key` tag, by which a result's MLflow run is found."""
    return digest([run, origin.fingerprint])


def is_finished(run: layout.Run) -> bool:
    verdicts = layout.verdict(run.source, run.target)
    files = (verdicts, run.record / RUN_FILE, run.evaluation / EVALUATION_FILE, run.model)
    if not all(file.exists() for file in files):
        return False
    verdict = Verdicts.read(verdicts).seeds.get(str(run.seed))
    return verdict is not None and run.method in verdict.scores


def read_results(runs: Iterable[layout.Run]) -> list[Result]:
    return [
        Result(
            run,
            RunRecord.read(run.record / RUN_FILE),
            Evaluation.read(run.evaluation / EVALUATION_FILE),
            Verdicts.read(layout.verdict(run.source, run.target)).seeds[str(run.seed)],
        )
        for run in runs
    ]
