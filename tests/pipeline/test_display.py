"""What `pcam run` shows while DVC works."""

import io
import sys

import pytest

from pcam import progress
from pcam.config.yaml_text import parse_yaml
from pipeline.process import display
from pipeline.process.display import Display, stage_names
from tests.workspaces import dvc, toy_workspace


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(display, "monotonic", lambda: now[0])
    return now


def test_the_stages_are_those_that_dvc_lists(tmp_path):
    workspace = toy_workspace(tmp_path, "abc", "seeds=[0, 3]")
    files = (parse_yaml((workspace / name).read_text()) for name in ("dvc.yaml", "params.yaml"))
    assert sorted(stage_names(*files)) == sorted(
        dvc(workspace, "stage", "list", "--name-only").split()
    )


def test_only_messages_are_shown_and_all_is_logged(clock, capsys):
    chatter = [
        *("Running stage 'a':", "> exec a", "Updating lock file 'dvc.lock'", "\tgit add dvc.lock"),
        "Stage 'b' is cached - skipping run, checking out outputs",
        "Stage 'c' didn't change, skipping",
    ]
    messages = ["Warning: 3 images are in both.", "ERROR: failed to reproduce 'mine': git add"]
    shown = Display(["a", "b", "c"], has_teachers=False)
    logged = "".join(map(shown.take, [*chatter, "", *messages]))
    assert capsys.readouterr().err.splitlines() == messages
    assert logged == "".join(f"[    0.0] {line}\n" for line in (*chatter, *messages))


def test_the_time_left_follows_the_stages_report_and_the_pace(clock, capsys, monkeypatch):
    monkeypatch.setenv(progress.REPORTS_WANTED, "1")
    with monkeypatch.context() as patch:
        patch.setattr(progress.time, "monotonic", lambda: clock[0])
        training = progress.Progress("pcam", 4)
        shown = Display(["link", "adapt@task0-pcam-0", "adapt@task0-fftat-0"], has_teachers=True)
        shown.take("Stage 'link' didn't change, skipping")
        shown.take("Running stage 'adapt@task0-pcam-0':")
        clock[0] = 105
        training.advance()
    assert shown.take(capsys.readouterr().err.removesuffix("\n")) == ""
    shown.refresh()
    # 315 s of this stage, and then a stage of usually 45 s at a pace of (420 + 30) / (45 + 30).
    expected = "Running: about 10 min left, stage 2/3, adapt@task0-pcam-0: pcam 1/4\n"
    assert capsys.readouterr().err == expected


def test_a_terminal_gets_one_line_that_is_drawn_again(clock, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := io.StringIO())
    terminal.isatty = lambda: True
    shown = Display(["a", "b"], has_teachers=False)
    for name in "ab":
        shown.take(f"Running stage '{name}':")
        shown.refresh()
    assert "\n" not in terminal.getvalue()
    assert "left, stage 2/2, b" in terminal.getvalue().rpartition("\r")[2]
