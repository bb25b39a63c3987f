"""A workspace's first run: others are refused while it lasts, and it becomes the baseline."""

import csv
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from dulwich import porcelain
from dulwich.repo import Repo

from pipeline.config.repository import record_baseline
from tests.workspaces import call, dvc, preloaded_python, toy_workspace, wait_for

pytestmark = pytest.mark.xdist_group("first run")


def pcam(*arguments, **options):
    return call(preloaded_python(), "-P", "-m", "pcam_pipeline.cli", *arguments, **options)


@contextmanager
def held_in_a_stage(folder, command, *arguments):
    """The command goes on when the block ends."""
    python = folder / "python"
    wait = f'touch "{folder}/held"; until [ -e "{folder}/free" ]; do sleep 0.1; done'
    python.write_text(f'#!/bin/sh\n{wait}\nexec "{preloaded_python()}" "$@"\n')
    python.chmod(0o755)
    with ThreadPoolExecutor() as beside:
        running = beside.submit(command, *arguments, PCAM_PYTHON=str(python))
        try:
            wait_for(lambda: (folder / "held").exists() or running.done(), seconds=600)
            yield
        finally:
            (folder / "free").touch()
        running.result()


def contents(workspace):
    return {path: path.read_bytes() for path in workspace.rglob("*") if path.is_file()}


def try_to_change(workspace):
    """The refusals, and whether every file has stayed as it was."""
    before = contents(workspace)
    commands = (["run", "--set", "seeds=[1]"], ["init", "--study", "focus-weight"])
    outputs = [pcam(name, workspace, *options, status=2) for name, *options in commands]
    return outputs, contents(workspace) == before


def refused(workspace):
    message = (
        f"Error: pcam or DVC is running in {workspace}, so nothing was changed. Wait for it to "
        "end, stop it, or choose another folder.\n"
    )
    return [message] * 2, True


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    home = tmp_path_factory.mktemp("first")
    workspace = toy_workspace(home / "my work", "ab", "methods=[source_only]")
    with held_in_a_stage(home, pcam, "run", workspace):
        log = workspace / ".pcam/run.log"  # which the first run writes a moment later
        wait_for(lambda: log.exists() and "> exec" in log.read_text())
        meanwhile = try_to_change(workspace)
    return SimpleNamespace(**locals())


def test_a_second_run_is_refused_before_anything_changes(first):
    assert first.meanwhile == refused(first.workspace)


def test_so_is_a_run_beside_plain_dvc(first, tmp_path):
    with held_in_a_stage(tmp_path, dvc, first.workspace, "repro", "-fs", "publish"):
        assert try_to_change(first.workspace) == refused(first.workspace)


def test_the_first_run_is_the_baseline_of_experiments(first):
    shown = dvc(first.workspace, "exp", "show", "--csv")
    current, baseline = csv.DictReader(shown.splitlines())
    assert baseline["a_to_b.source_only.seed0.accuracy"] == "100.0"
    assert {key for key in current if current[key] != baseline[key]} == {"rev", "Created"}


@pytest.mark.parametrize("work", ["commit", "staged file", "experiment", "first run"])
def test_only_a_repository_that_nobody_has_used_gets_a_commit(work, tmp_path):
    workspace = toy_workspace(tmp_path, "ab")
    with Repo(str(workspace)) as repository:
        if work == "commit":
            porcelain.commit(repository, b"Mine", author=b"I <>", committer=b"I <>", sign=False)
        elif work == "staged file":
            porcelain.add(repository, [str(workspace / "params.yaml")])
        elif work == "experiment":
            repository.refs[b"refs/exps/ab/cd/name"] = repository.head()
        else:
            record_baseline(workspace)
        before = repository.head()
        record_baseline(workspace)
        assert repository.head() == before
