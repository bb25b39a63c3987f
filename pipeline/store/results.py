"""All that the stages have stored about a run."""

from collections.abc import Iterable
from dataclasses import dataclass

from pcam.evaluation.estimate import Estimate
from pcam.hashing import digest

from . import layout
from .evaluations import EVALUATION_FILE, Evaluation
from .runs import RUN_FILE, Curves, Points, RunOrigin, RunRecord
from .verdicts import LabelFreeScores, ModelCost, Verdict, Verdicts

_FIGURES = ("accuracy", "accuracy_low", "accuracy_high", "mean_class_accuracy", "images")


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
        return self.verdict.warnings[self.run.method]

    @property
    def label_free(self) -> LabelFreeScores:
        return self.verdict.scores[self.run.method]

    @property
    def cost(self) -> ModelCost | None:
        return self.verdict.costs.get(self.run.method)

    @property
    def estimate(self) -> Estimate | None:
        """From a labelled sample if the target has one, and otherwise without labels."""
        return self.evaluation.from_sample or self.verdict.estimates.get(self.run.method)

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
