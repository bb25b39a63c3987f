"""Which of a task's models to use."""

from .record import Record


class LabelFreeScores(Record):
    score: float
    cluster_agreement: float
    reverse_validation: float


class Verdict(Record):
    recommended: str
    reason: str
    scores: dict[str, LabelFreeScores]
    warnings: dict[str, list[str]]


class Verdicts(Record):
    seeds: dict[str, Verdict]
