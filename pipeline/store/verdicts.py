"""Which of a task's models to use."""

from pydantic import Field

from .record import Record


class LabelFreeScores(Record):
    score: float
    cluster_agreement: float
    reverse_validation: float


class ModelCost(Record):
    megabytes: float
    milliseconds: float


class Verdict(Record):
    recommended: str
    reason: str
    scores: dict[str, LabelFreeScores]
    warnings: dict[str, list[str]]
    close_call: str | None = None
    costs: dict[str, ModelCost] = Field(default_factory=dict)
    """Released workspaces have none."""


class Verdicts(Record):
    seeds: dict[str, Verdict]
