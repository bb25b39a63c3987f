"""What `validate` resolves for each method, in one file for each stage that reads it.

Settings stand here as JSON, so that a stage imports their classes only if it has work to do.
"""

from pathlib import Path
from typing import ClassVar

from pydantic import Field, JsonValue

from pcam.hashing import digest, file_hash
from pcam.judging.budget import Budget

from . import layout
from .record import Record
from .stage import Stage, files_under

Values = dict[str, JsonValue]


class Plan(Record):
    FILE: ClassVar[str]

    @classmethod
    def file(cls, method: str) -> Path:
        return layout.plan(method) / cls.FILE


class MethodPlan(Plan):
    FILE = "method.json"
    base: str
    resolution: float
    settings: Values
    training: Values | None
    """None for the source model, and for a method of frozen teachers."""
    code: dict[str, str]
    """The hash of each file that the method imports."""
    address: str | None = None
    loadable: bool = True
    """With `address`, it makes a change to an outside method's entry point rerun its stages."""
    starts: dict[str, str] = Field(default_factory=dict)
    """The hash of the weights in each of the method's model folders under `start_from`."""


class BackbonePlan(Plan):
    """Empty for a method that uses the workspace's backbone."""

    FILE = "backbone.json"
    backbone: Values | None
    preprocessing: Values | None


class LabellingPlan(Record):
    teachers: Values | None = None
    unknown: bool = False
    set_aside: float = 0.0
    known_loss: float = 0.0


class LearningPlan(Record):
    """Empty where no method learns from the teachers, or predicts with them."""

    settings: Values = Field(default_factory=dict)


class PairingPlan(Plan, LabellingPlan):
    """What a method is given before it trains: pairs, the teachers' labels, both or neither."""

    FILE = "pairing.json"

    pairing: Values | None
    inputs: str = ""
    """In the copy that `pair` hands on: a digest of the labels and features that it is given."""


def digest_of_given(stage: Stage, run: layout.Run, plan: PairingPlan) -> str:
    """Of the pseudo-labels and the teachers' features that a run reads."""
    given = run.pseudo_label_files(bool(plan.teachers))
    given += [layout.teacher_features(name) for name in run[:2] if plan.teachers]
    return digest([file_hash(file) for path in given for file in files_under(stage.input(path))])


class ScoringPlan(Record):
    """DVC would parse params.yaml again for each of the many stages that need these."""

    class_mapping: dict[str, str]
    held_out: list[str]
    labelled_at_random: bool = False
    first_seed: int = 0


class BudgetPlan(Record):
    budget: Budget


class DomainPlan(Record):
    """A domain that no task uses is not encoded."""

    is_used: bool

    @staticmethod
    def file(domain: str) -> Path:
        return layout.CHECKS / "domains" / f"{domain}.json"


class Comparability(Record):
    """The benchmark's name, and the methods whose recipe and data are still its preset's."""

    name: str | None
    unchanged: list[str]
