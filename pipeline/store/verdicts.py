"""Which of a task's models to use."""

from pydantic import Field

from pcam.evaluation.estimate import Estimate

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
    estimates: dict[str, Estimate] = Field(default_factory=dict)
    """Of each method's accuracy, without labels. Empty where they are withheld."""
    withheld: str | None = None
    """Why there are no estimates, and what to do about it."""
    notes: list[str] = Field(default_factory=list)
    """Warnings about the target itself, whichever model is used."""


class Verdicts(Record):
    seeds: dict[str, Verdict]
