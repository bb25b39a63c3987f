"""A rerun that is killed loses neither the models nor the user's files beside them."""

import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from pipeline.store import layout
from pipeline.store.recommended import model_folder
from tests.stores import command
from tests.workspaces import (
    alive,
    change,
    dvc,
    environment,
    preloaded_python,
    read_rows,
    toy_workspace,
    wait_for,
)


def predictions_of(workspace, model="."):
    images = Path(workspace, "data/b") if (workspace / "data/b").exists() else workspace / "../b"
    command("predict", workspace / model, images, "--out", workspace / "../predicted.csv")
    return read_rows(workspace / "../predicted.csv")


def interrupt_adapting(workspace, **variables):
    """Kills `dvc repro` as it is about to train the recommended model again."""
    folder = model_folder(workspace)
    waiting, python = workspace / "../waiting", workspace / "../stalling-python"
    pattern = f'*" adapt "*"{folder.parent.name} "*'
    stall = f'case "$*" in {pattern}) echo $$ >"{waiting}"; exec sleep 600; esac'
    python.write_text(f'#!/bin/sh\n{stall}\nexec "{preloaded_python()}" "$@"\n')
    python.chmod(0o755)
    variables = environment(**variables | {"PCAM_PYTHON": str(python)})
    with subprocess.Popen(
        [preloaded_python(), "-P", "-m", "dvc", "repro"], cwd=workspace, env=variables
    ) as repro:
        wait_for(lambda: repro.poll() is not None or (waiting.exists() and waiting.read_text()))
        stage = psutil.Process(int(waiting.read_text()))
        family = [stage.parent(), stage]
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    wait_for(lambda: not any(map(alive, family)))
    waiting.unlink()
    assert not (folder / layout.MODEL_WEIGHTS).exists()


@pytest.fixture
def work(tmp_path):
    folder = toy_workspace(tmp_path / "work", "ab", "methods=[source_only]")
    (folder / ".pcam/python").write_text(preloaded_python())
    dvc(folder, "repro", "report")
    return folder


def test_the_last_model_predicts_until_its_successor_is_whole(work):
    model, before = "out/models/a/b/source_only/0", predictions_of(work)
    (note := work / model / "notes/why.txt").parent.mkdir()
    note.write_text("Shipped in May.")
    change(work, "pretrain.steps=3")
    interrupt_adapting(work)
    assert predictions_of(work) == predictions_of(work, model) == before
    (work / layout.RESULTS).unlink()  # as when the report is being written
    assert predictions_of(work) == before
    dvc(work, "repro", "report")
    assert predictions_of(work) == predictions_of(work, layout.LAST_GOOD / model) != before
    assert note.read_text() == "Shipped in May."
