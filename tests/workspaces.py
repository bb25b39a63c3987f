"""Driving real workspaces, through the real command line and DVC."""

import atexit
import csv
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from functools import cache, partial
from pathlib import Path

import psutil

from pcam.config.presets import preset_text
from pcam.config.yaml_text import parse_yaml
from pipeline.config.editing import ParamsEditor
from pipeline.config.workspace import set_up
from pipeline.process.lifetime import end_with_parent
from tests.toy import write_domain

ROOT = Path(__file__).parents[1]
SOURCES = ("pcam", "pipeline", "dvc.yaml", "params.yaml", "prefect.yaml", "pyproject.toml")
SMALL = [
    "backbone={name: vit_tiny_patch16_224, weights: random, image_size: 16, "
    "options: {patch_size: 4, embed_dim: 16, depth: 2, num_heads: 2}}",
    "pretrain={steps: 30, batch_size: 8, lr: 0.005}",
    "adapt={steps: 6, batch_size: 8, lr: 0.0005, rounds: 2}",
    "method={source_only: {}, linear_probe: {start: source}, cdtrans: {}, tvt: {start: source}, "
    "pcam: {focus_at_prediction: true}, fftat: {start: source}}",
    "tracking.live=false",
]
NO_TEACHERS = "teachers=null"


def small_settings(*assignments):
    """`SMALL` and these, as `pcam.adapt` takes them."""
    parts = (each.partition("=") for each in (*SMALL[:-1], NO_TEACHERS, *assignments))
    return {key: parse_yaml(value) for key, _, value in parts}


def examples(page):
    return re.findall(r"(?s)```python\n(.+?)```", (ROOT / "docs" / page).read_text())


def copy_sources(folder):
    folder.mkdir(parents=True)
    for name in (*SOURCES, "README.md", ".gitignore", ".dvcignore"):
        if (ROOT / name).is_dir():
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=ignored)
        else:
            shutil.copy(ROOT / name, folder)
    return folder


def toy_workspace(folder, domains, *assignments):
    """With a domain for each letter, of which the first is the source."""
    for seed, name in enumerate(domains):
        write_domain(folder / "data" / name, seed, brighter=10 * seed)
    set_up(folder, preset_text("cpu"))
    paths = [f"domains.{name}=data/{name}" for name in domains]
    task = f"tasks=[{{source: {domains[0]}, target: {domains[1]}}}]"
    change(folder, NO_TEACHERS, "methods=[source_only, pcam, fftat]")
    change(folder, *SMALL, *paths, f"sources=[{domains[0]}]", task, *assignments)
    return folder


def change(workspace, *assignments):
    editor = ParamsEditor((workspace / "params.yaml").read_text(), workspace)
    for assignment in assignments:
        editor.assign(assignment)
    (workspace / "params.yaml").write_text(editor.text)


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def environment(**variables):
    foreign = ("MLFLOW_TRACKING", "PCAM_", "PYTHONPATH", "PREFECT_API", "PYTHONDONTWRITEBYTECODE")
    return {k: v for k, v in os.environ.items() if not k.startswith(foreign)} | variables


def call(*command, cwd=None, status=0, **variables):
    """Standard output and error together."""
    done = subprocess.run(
        [str(part) for part in command],
        cwd=cwd,
        env=environment(**variables),
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=900,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


@cache
def preloaded_python():
    """The stand-in of tests/preloaded.py, which takes `-P -m MODULE`. One serves all tests."""
    folder, program = Path(tempfile.mkdtemp()), Path(__file__).with_name("preloaded.py")
    address, path = folder / "socket", folder / "python"
    path.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{program}" "{address}" "$@"\n')
    path.chmod(0o755)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address))
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, "-P", program, str(listener.fileno())],
            pass_fds=[listener.fileno()],
            env=environment(OMP_NUM_THREADS="1", PYTHONUNBUFFERED="1"),
            preexec_fn=end_with_parent,
        )
    for ending in (partial(shutil.rmtree, folder), server.wait, server.kill):
        atexit.register(ending)
    return str(path)


def dvc(workspace, *arguments, **options):
    return call(preloaded_python(), "-P", "-m", "dvc", *arguments, cwd=workspace, **options)


def install(requirement, folder):
    """An environment with its own pcam, which borrows the other packages from this one."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [folder / "bin/python", "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
    call(*pip, "--no-index", "--ignore-installed", requirement, cwd=folder)
    return folder / "bin/pcam"


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def stages_run(output):
    return set(re.findall(r"Running stage '(.+?)'", output))


def run_log(workspace):
    """Of the last `pcam run`."""
    return (workspace / ".pcam/run.log").read_text(encoding="utf-8")


def stages_logged(workspace):
    return stages_run(run_log(workspace))


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def weights_in(workspace):
    files = workspace.glob("out/models/*/*/*/*/model.safetensors")
    return {file.parents[1].name: file.read_bytes() for file in files}


def mlflow_runs(workspace):
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{workspace / 'mlflow.db'}")
    return client, client.search_runs([client.get_experiment_by_name("pcam").experiment_id])
