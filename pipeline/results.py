"""All that the stages have stored about a run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pcam.formats import read_json

from .common import layout
from .common.stage import digest
from .common.tables import read_table

_FIGURES = ("accuracy", "accuracy_low", "accuracy_high", "mean_class_accuracy", "images")


@dataclass(frozen=True)
class Result:
    run: layout.Run
    record: dict[str, Any]
    evaluation: dict[str, Any]
    verdict: dict[str, Any]

    @property
    def recommended(self) -> bool:
        return self.verdict["recommended"] == self.run.method

    @property
    def key(self) -> str:
        return tracking_key(self.run, self.record)

    @property
    def warnings(self) -> list[str]:
        return self.verdict["warnings"][self.run.method]

    @property
    def label_free(self) -> dict[str, float]:
        return self.verdict["scores"][self.run.method]

    @property
    def metrics(self) -> dict[str, float]:
        """The final figures. Accuracies are absent without labels."""
        metrics = {f"label_free/{name}": value for name, value in self.label_free.items()}
        for split, prefix in (("target", ""), ("held_out", "held_out/")):
            if scores := self.evaluation.get(split):
                metrics |= {prefix + name: scores[name] for name in _FIGURES}
        return metrics

    def points(self) -> list[tuple[int, str, float]]:
        curves = read_table(self.run.record / "curves.parquet")
        return list(zip(*(curves[key].tolist() for key in ("step", "name", "value")), strict=True))


def tracking_key(run: layout.Run, record: Mapping[str, Any]) -> str:
    """The `pcam.key` tag, by which a result's MLflow run is found."""
    return digest([run, record["fingerprint"]])


def is_finished(run: layout.Run) -> bool:
    verdict = layout.verdict(run.source, run.target)
    files = (verdict, run.record / "run.json", run.evaluation / "evaluation.json", run.model)
    if not all(file.exists() for file in files):
        return False
    return run.method in read_json(verdict)["seeds"].get(str(run.seed), {}).get("scores", {})


def read_results(runs: Iterable[layout.Run]) -> list[Result]:
    return [
        Result(
            run,
            read_json(run.record / "run.json"),
            read_json(run.evaluation / "evaluation.json"),
            read_json(layout.verdict(run.source, run.target))["seeds"][str(run.seed)],
        )
        for run in runs
    ]
