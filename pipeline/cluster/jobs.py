"""A stage's command: what to call it, where it belongs, and running it."""

import shlex
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

from pcam.errors import UserError

from ..common import layout
from .addresses import with_mlflow

_LINES_IN_AN_ERROR = 6


class Job(NamedTuple):
    name: str
    title: str
    command: str
    """From dvc.yaml. A flow's parameters only choose among these."""
    needs_gpu: bool

    @classmethod
    def of(
        cls, name: str, command: str | list[str], meta: Mapping[str, Any], params: Mapping[str, Any]
    ) -> Self:
        command = command if isinstance(command, str) else " && ".join(command)
        given = {a[2:]: b for a, b in pairwise(shlex.split(command)) if a.startswith("--")}
        kind = name.partition("@")[0]
        parts = [
            given.get("name") or given.get("method"),
            " to ".join(given[key] for key in ("source", "target") if key in given),
            f"seed {given['seed']}" if "seed" in given else None,
        ]
        title = f"{kind} {', '.join(filter(None, parts))}" if any(parts) else name
        only_copies = kind == "adapt" and given.get("method") == layout.BASELINE
        only_counts = kind == "evaluate" and given.get("target") not in params["held_out"]
        return cls(name, title, command, bool(meta.get("gpu")) and not (only_copies or only_counts))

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
