"""A stage's command: what to call it, where it belongs, and running it."""

import subprocess
import sys
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ValidationError

from pcam.errors import UserError

from ..store import layout
from ..store.teachers import PinnedTeachers
from .addresses import with_mlflow

_LINES_IN_AN_ERROR = 6


class StageMeta(BaseModel):
    """What a stage of dvc.yaml says of itself under `meta`. A user's own may say other things."""

    title: str | None = None
    gpu: bool | Literal["unless_baseline", "if_held_out", "if_teachers"] = False
    method: Any = None
    target: Any = None

    def needs_gpu(self, params: Mapping[str, Any], folder: Path) -> bool:
        if self.gpu == "if_teachers":
            return (folder / layout.TEACHERS).exists() and bool(
                PinnedTeachers.read(folder / layout.TEACHERS).cards
            )
        if self.gpu == "unless_baseline":
            return self.method != layout.BASELINE
        return self.target in params["held_out"] if self.gpu == "if_held_out" else self.gpu


class Job(NamedTuple):
    name: str
    title: str
    command: str
    """From dvc.yaml. A flow's parameters only choose among these."""
    needs_gpu: bool

    @classmethod
    def of(
        cls, name: str, command: str | list[str], meta: Any, params: Mapping[str, Any], folder: Path
    ) -> Self:
        command = command if isinstance(command, str) else " && ".join(command)
        try:
            said = StageMeta.model_validate(meta if isinstance(meta, Mapping) else {})
        except ValidationError:
            raise UserError(
                f"In the `meta` of the stage {name}, make `title` text and `gpu` true or false."
            ) from None
        return cls(name, said.title or name, command, said.needs_gpu(params, folder))

    def run(self, folder: Path, environment: Mapping[str, str], log: Callable[[str], Any]) -> None:
        last: deque[str] = deque(maxlen=_LINES_IN_AN_ERROR)
        with subprocess.Popen(
            ["sh", "-c", self.command],
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            try:
                for line in filter(None, map(str.rstrip, process.stdout or ())):
                    last.append(line)
                    log(line)
            except BaseException:
                process.terminate()  # which lets it write a checkpoint
                raise
        if process.returncode:
            raise UserError("\n".join([f"It ended with status {process.returncode}.", *last]))


def stage_environment(workspace: Path, params: Mapping[str, Any], gpu: bool) -> dict[str, str]:
    """Stages run in a clone, and keep their checkpoints and MLflow's runs with the workspace."""
    variables = {"PCAM_PYTHON": sys.executable, layout.WORKSPACE_VARIABLE: str(workspace)}
    if not gpu:
        variables["CUDA_VISIBLE_DEVICES"] = ""
    return with_mlflow(workspace, params) | variables
