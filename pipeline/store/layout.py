"""Where things lie in a workspace. dvc.yaml names the same paths."""

import os
from pathlib import Path
from typing import NamedTuple

PARAMS = Path("params.yaml")
DAG = Path("dvc.yaml")
STATE = Path(".pcam")
CODE = STATE / "code"
CLUSTER = STATE / "cluster"
LAST_GOOD_PARAMS = STATE / "last-good-params"
LAST_GOOD, RECOMMENDED = STATE / "last-good", "recommended.json"
RUN_LOG = STATE / "run.log"
REPLACED = STATE / "replaced"
"""The last good models before these, until `pcam run` has compared them."""
OUT = Path("out")
MODELS = OUT / "models"
MODEL_CARD, MODEL_WEIGHTS = "model.json", "model.safetensors"
EARLIER = Path("earlier")
LINKED = OUT / "linked.json"
CODE_HASHES = OUT / "code"
WATCHED = OUT / "watched"
CHECKS = OUT / "checks"
REFERENCE_PLAN = OUT / "plan" / "reference.json"
TEACHERS_PLAN = OUT / "plan" / "teachers.json"
LABELLING_PLAN = OUT / "plan" / "labelling.json"
LABELS, LABELLERS_WEIGHTS = "labels.parquet", "weights.safetensors"
COURSE = "course.json"
LEARNING_PLAN = OUT / "plan" / "learning.json"
TEACHERS = OUT / "teachers.json"
SCORING_PLAN = OUT / "plan" / "scoring.json"
BUDGET_PLAN = OUT / "plan" / "budget.json"
BENCHMARK_PLAN = OUT / "plan" / "benchmark.json"
READY = OUT / "ready.json"
NOTES = OUT / "notes.json"
BACKBONE = OUT / "backbone"
BACKBONE_CARD, BACKBONE_WEIGHTS = "backbone.json", "backbone.safetensors"
REPORTS = Path("reports")
RESULTS = REPORTS / "results.csv"
BASELINE = "source_only"
WORKSPACE_VARIABLE = "PCAM_WORKSPACE"


def is_checkout(folder: Path) -> bool:
    """A checkout of pcam is a workspace too, and holds the code itself in place of `CODE`."""
    return (folder / "pipeline/stage.sh").is_file() and (folder / DAG).is_file()


def home() -> Path:
    """The workspace, also for a stage that a cluster or an experiment runs in a copy of it."""
    return Path(os.environ.get(WORKSPACE_VARIABLE, "."))


def shared_state() -> Path:
    """Checkpoints and locks, which every worker of a cluster must see."""
    return home() / os.environ.get("PCAM_STATE_DIR", STATE)


def index(domain: str, section: str = "domains") -> Path:
    return OUT / "index" / section / domain


def plan(method: str) -> Path:
    return OUT / "plan" / method


def own_backbone(method: str) -> Path:
    return OUT / "own_backbones" / method


def reference(domain: str) -> Path:
    return OUT / "reference" / f"{domain}.parquet"


def teacher_features(domain: str) -> Path:
    return OUT / "teacher_features" / domain


def source_model(source: str, seed: int) -> Path:
    return OUT / "pretrained" / source / str(seed)


def features(source: str, target: str, seed: int) -> Path:
    return OUT / "features" / source / target / str(seed)


def labels_by(labeller: str) -> Path:
    """Within `Run.labels`."""
    return Path("by_labeller", f"{labeller}.parquet")


def figures(source: str, target: str) -> Path:
    return OUT / "figures" / source / target


def verdict(source: str, target: str) -> Path:
    return OUT / "verdicts" / source / f"{target}.json"


class Run(NamedTuple):
    """One method on one task with one seed."""

    source: str
    target: str
    method: str
    seed: int

    @classmethod
    def of_model(cls, folder: Path | str) -> "Run":
        source, target, method, seed = Path(folder).parts[-4:]
        return cls(source, target, method, int(seed))

    @property
    def labels(self) -> Path:
        """Its task's and seed's, whatever the method."""
        return OUT / "labels" / self.source / self.target / str(self.seed)

    def pseudo_label_files(self, with_teachers: bool) -> list[Path]:
        """The record that it learns from, and then any weights and course."""
        names = (
            [LABELS, LABELLERS_WEIGHTS, COURSE] if with_teachers else [labels_by("source_model")]
        )
        return [self.labels / name for name in names]

    @property
    def pairs(self) -> Path:
        return self._under("pairs")

    @property
    def model(self) -> Path:
        return self._under("models")

    @property
    def record(self) -> Path:
        return self._under("runs")

    @property
    def evaluation(self) -> Path:
        return self._under("evaluations")

    @property
    def title(self) -> str:
        return f"{self.method}, {self.source} to {self.target}, seed {self.seed}"

    def _under(self, kind: str) -> Path:
        return OUT.joinpath(kind, *map(str, self))
