"""A list file and an unlabelled target, with pcam installed from a git URL and MLflow down."""

import socket
from types import SimpleNamespace

import pytest
from PIL import Image

from tests.toy import write_domain
from tests.workspaces import (
    SMALL,
    call,
    copy_sources,
    dvc,
    install,
    mlflow_runs,
    preloaded_python,
    read_rows,
    run_log,
    stages_run,
)

pytestmark = pytest.mark.xdist_group("wheel")


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    home = tmp_path_factory.mktemp("another user")
    project = copy_sources(home / "project")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        call("git", *arguments, cwd=project)
    command = install(f"git+{project.as_uri()}", home / "env")

    paths = write_domain(home / "images", 0)
    lines = [f"{path.relative_to(home)} {path.name[0]}\r\n" for path in paths]
    (home / "labelled.txt").write_text("".join(lines), encoding="utf-16")
    write_domain(home / "camera", 1, ("2025/01", "2025/02", "2026/01"))
    arguments = ["run", "work", "--source", "labelled.txt", "--target", "camera"]
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        settings = ["--methods", "cdtrans", "--set", *SMALL, "tracking.live=true"]
        # The tests below start stages with the installation's own interpreter.
        variables = {"MLFLOW_TRACKING_URI": down, "PCAM_PYTHON": preloaded_python()}
        output = call(command, *arguments, *settings, cwd=home, **variables)
    workspace = home / "work"
    return SimpleNamespace(**locals())


def test_an_unlabelled_target_gets_a_recommendation_and_no_accuracy(user):
    assert "Using the preset '" in user.output
    assert "counts as unlabelled" in user.output
    rows = read_rows(user.workspace / "reports/results.csv")
    assert [tuple(row.values())[:6] for row in rows] == [
        ("labelled", "camera", method, "0", "", "") for method in ("source_only", "cdtrans")
    ]
    assert sorted(row["recommended"] for row in rows) == ["false", "true"]


def test_publish_fills_in_what_mlflow_missed(user):
    assert "Warning: Cannot publish to MLflow" in user.output
    assert "2 of them just sent" in call(user.command, "publish", cwd=user.workspace)
    client, runs = mlflow_runs(user.workspace)
    lengths = [len(client.get_metric_history(run.info.run_id, "loss/source")) for run in runs]
    assert sorted(lengths) == [6, 30]


def test_an_image_changed_behind_the_list_is_noticed(user):
    assert stages_run(dvc(user.workspace, "repro")) == {"watch@images"}
    table = user.workspace / "out/index/domains/labelled/images.parquet"
    before = table.read_bytes()
    Image.new("RGB", (9, 9)).save(user.paths[0])
    dvc(user.workspace, "repro", "index@labelled")
    assert table.read_bytes() != before


def test_missing_files_stop_the_run_with_one_message(user):
    for path in user.paths[1:3]:
        path.unlink()
    before = run_log(user.workspace)
    output = call(user.command, *user.arguments, cwd=user.home, status=2)
    message = output.rpartition("\nError: ")[2]
    assert all(path.name in message for path in user.paths[1:3])
    assert "Traceback" not in output
    assert run_log(user.workspace) == before
    output = dvc(user.workspace, "repro", status=255)
    assert all(path.name in output for path in user.paths[1:3])
    assert stages_run(output) == {"watch@images"}
