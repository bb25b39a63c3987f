"""The only importer of Prefect. Its flow runs the DAG, through DVC, on one worker."""

import os
import subprocess
import sys

from prefect import flow, get_run_logger

from pcam.errors import UserError


@flow(name="pcam")
def pipeline(targets: list[str] | None = None) -> None:
    """Bring `targets` (stages of dvc.yaml, or all) up to date in the working directory."""
    command = [
        sys.executable,
        "-P",
        "-m",
        "dvc",
        "--wait-for-lock",
        "repro",
        "--",
        *(targets or []),
    ]
    with subprocess.Popen(
        command,
        env=os.environ | {"PCAM_PYTHON": sys.executable},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as dvc:
        for line in dvc.stdout or ():
            if line.strip():
                get_run_logger().info("%s", line.rstrip())
    if dvc.returncode:
        raise UserError("`dvc repro` failed. The run's log gives the reason.")
