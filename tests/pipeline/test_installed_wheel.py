"""From two folders to predictions and ONNX, with a wheel installed outside the checkout."""

import base64
import json
import re
import shutil
import sys
import zipfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import onnxruntime
import pytest
from threadpoolctl import threadpool_limits

import pcam
from pipeline.store.tables import read_table
from tests.servers import bare_environment, serving
from tests.tiny import STEPPING, TRAINED
from tests.toy import same_weights, write_domain
from tests.workspaces import (
    NO_TEACHERS,
    SMALL,
    call,
    copy_sources,
    dvc,
    install,
    mlflow_runs,
    preloaded_python,
    read_rows,
    run_log,
    small_settings,
    stages_logged,
    stages_run,
)

pytestmark = pytest.mark.xdist_group("wheel")

CLASSES = ("=1+1", "<b>Dark Green", "青い 'x' $(y)")


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    home = tmp_path_factory.mktemp("a user")
    project = copy_sources(home / "project")
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=project)
    (wheel,) = project.glob("dist/*.whl")
    command = install(wheel, home / "env")
    wheel_names = zipfile.ZipFile(wheel).namelist()
    shutil.rmtree(project)

    source, target = home / "site a; $(touch pwned)", home / "site 'b' ${x}"
    write_domain(source, 0, CLASSES)
    write_domain(target, 1, ("=1+1", "<b>dark_green", "other"), brighter=20)
    write_domain(home / "later", 2, CLASSES, count=2)
    shutil.copy(source / "=1+1/00.png", target / "=1+1/copy.png")
    (target / "other/empty.png").touch()
    (target / ".DS_Store").touch()
    arguments = ["run", "my work", "--source", source.name, "--target", target.name]
    arguments += ["--held-out", "later", "--preset", "cpu", "--methods", ",".join(TRAINED[1:])]
    arguments += ["--set", *SMALL, NO_TEACHERS, "data.max_unreadable=0.1"]
    # Stages start with the installation's own interpreter in test_installed_from_git.py.
    python = preloaded_python()
    announcing = home / "announcing python"
    announcing.write_text(f'#!/bin/sh\necho "chosen interpreter"\nexec "{python}" "$@"\n')
    announcing.chmod(0o755)
    output = call(command, *arguments, cwd=home, PCAM_PYTHON=str(announcing))
    workspace = home / "my work"
    log = run_log(workspace)
    rows = {row["method"]: row for row in read_rows(workspace / "reports/results.csv")}
    return SimpleNamespace(**locals())


def test_the_wheel_claims_no_common_name(user):
    top = {name.split("/")[0] for name in user.wheel_names if ".dist-info" not in name}
    assert top == {"pcam", "pcam_pipeline"}
    assert (user.workspace / ".pcam/code/pcam").resolve().is_relative_to(user.home / "env")


def test_every_stage_runs_with_the_chosen_interpreter(user):
    assert user.output.count("chosen interpreter") == len(stages_run(user.log)) > len(TRAINED)


def test_the_table_is_printed_once_and_dvcs_chatter_never(user):
    assert user.output.count("Results of task") == 1
    chatter = ("git add", "autostage", "dvc push", "Running stage", "lock file", "stage.sh", "\x1e")
    assert not any(each in user.output for each in chatter)


def test_results_hold_each_method_and_one_recommendation(user):
    header = (user.workspace / "reports/results.csv").read_text().splitlines()[0]
    assert header == (
        "source,target,method,seed,accuracy,mean_class_accuracy,recommended,model,"
        "estimated_accuracy,estimate_low,estimate_high,h_score,"
        "held_out_accuracy,megabytes,milliseconds"
    )
    assert list(user.rows) == list(TRAINED)
    assert Counter(row["recommended"] for row in user.rows.values()) == {
        "true": 1,
        "false": len(TRAINED) - 1,
    }
    assert not list(user.home.rglob("pwned"))


def test_accuracies_are_those_of_the_saved_models(user):
    truth = dict.fromkeys(user.target.glob("=1+1/*"), CLASSES[0])
    truth |= dict.fromkeys(user.target.glob("<b>*/*"), CLASSES[1])
    del truth[user.target / "=1+1/copy.png"]  # of a source image
    later = {path: path.parent.name for path in user.home.glob("later/*/*")}
    details = {row["method"]: row for row in read_rows(user.workspace / "reports/details.csv")}
    for method, row in user.rows.items():
        model = pcam.load(user.workspace / row["model"])
        for labels, prefix in ((truth, ""), (later, "held_out/")):
            predicted = [prediction.label for prediction in model.predict(labels)]
            right = sum(a == b for a, b in zip(predicted, labels.values(), strict=True))
            assert int(details[method][f"{prefix}images"]) == len(labels)
            assert float(details[method][f"{prefix}accuracy"]) == 100 * right / len(labels)
        assert row["accuracy"] == f"{float(details[method]['accuracy']):.2f}"
    assert user.rows["source_only"]["accuracy"] == "100.00"


@pytest.mark.parametrize("method", TRAINED)
def test_adapt_gives_the_weights_of_the_stages(method, user):
    settings = small_settings("data.max_unreadable=0.1")
    with threadpool_limits(1):  # as the stages were
        model = pcam.adapt(user.source, user.target, method, preset="cpu", settings=settings)
    assert same_weights(model, pcam.load(user.workspace / user.rows[method]["model"]))


def test_oddities_are_reported_before_training(user):
    before = user.log.partition("Running stage 'pretrain")[0]
    assert all(line[10:] in user.output for line in before.splitlines() if "Warning" in line)
    assert "skipped other/empty.png (empty file)" in before
    assert "1 images are in both" in before
    assert "has: other. Their images count as unknown in the scores" in before
    assert f"has no labelled image of: {CLASSES[2]}" in before


def test_the_report_shows_names_as_text(user):
    page = (user.workspace / "reports/index.html").read_text()
    assert "青い &#39;x&#39; $(y)" in page
    assert "<b>" not in page


def test_running_again_trains_nothing_and_keeps_edits(user):
    params = user.workspace / "params.yaml"
    assert stages_run(dvc(user.workspace, "repro")) == set()
    params.write_text(params.read_text() + "# my note\n")
    call(user.command, *user.arguments, cwd=user.home, PCAM_PYTHON=user.python)
    assert stages_logged(user.workspace) == {"validate"}
    assert params.read_text().endswith("# my note\n")


def test_dvc_shows_metrics_and_plots(user):
    shown = json.loads(dvc(user.workspace, "metrics", "show", "--json"))
    (task,) = shown[""]["data"]["reports/metrics.json"]["data"].values()
    assert task["source_only"] == {"seed0": {"accuracy": 100}}
    dvc(user.workspace, "plots", "show")
    plots = (user.workspace / "dvc_plots/index.html").read_text()
    assert [name for name in TRAINED if f".{name}.0.csv" in plots] == STEPPING


def test_mlflow_has_each_run_once_with_its_curves(user):
    assert f"{len(TRAINED)} runs of this workspace, 0 of them" in call(
        user.command, "publish", cwd=user.workspace
    )
    client, runs = mlflow_runs(user.workspace)
    assert sorted(run.data.params["method"] for run in runs) == sorted(TRAINED)
    for run in runs:
        row = user.rows[run.data.params["method"]]
        assert (run.info.status, run.data.tags["recommended"]) == ("FINISHED", row["recommended"])
        assert f"{run.data.metrics['accuracy']:.2f}" == row["accuracy"]
    run = next(run for run in runs if run.data.params["method"] == "pcam")
    assert run.data.params["training.steps"] == "6"
    assert run.data.params["training.augmentation.zoom"].count(", ") == 1
    assert "[" not in run.data.params["training.augmentation.zoom"]
    assert sorted(run.data.params["base"] for run in runs) == sorted(TRAINED)
    assert {run.data.params["resolution"] for run in runs} == {"1.0"}
    (record,) = user.workspace.glob("out/runs/*/*/pcam/0")
    curves = read_table(record / "curves.parquet")
    for name in ("loss/focus", "pseudo_label_churn", "pair_count", "foreground_rate/target"):
        logged = [metric.value for metric in client.get_metric_history(run.info.run_id, name)]
        assert logged == curves["value"][curves["name"] == name].tolist() != []


def test_mlflow_loads_the_logged_model(user):
    import mlflow

    run = next(r for r in mlflow_runs(user.workspace)[1] if r.data.params["method"] == "fftat")
    served = mlflow.pyfunc.load_model(f"{run.info.artifact_uri}/model")
    paths = [str(path) for path in user.home.glob("later/*/*")]
    expected = pcam.load(user.workspace / user.rows["fftat"]["model"]).predict(paths)
    assert served.predict(paths).values.tolist() == [list(each[:3]) for each in expected]


def test_artifacts_follow_a_copied_workspace(user, tmp_path):
    copy = shutil.copytree(user.workspace, tmp_path / "copy", symlinks=True)
    call(user.command, "publish", cwd=copy)
    models = [Path(run.info.artifact_uri, "model/MLmodel") for run in mlflow_runs(copy)[1]]
    assert [path.is_relative_to(copy) and path.exists() for path in models] == [True] * len(TRAINED)


def test_the_recommended_model_is_served_without_pcam_after_a_move(user, tmp_path, monkeypatch):
    moved = shutil.copytree(user.workspace, tmp_path / "moved", symlinks=True)
    command = [user.python, "-P", "-m", "pcam_pipeline.cli"]
    (alias,) = re.findall(r"models:/\S+@recommended", call(*command, "publish", cwd=moved))
    call(*command, "predict", moved, user.home / "later", "--out", tmp_path / "out.csv")
    rows = read_rows(tmp_path / "out.csv")
    files = [user.home / "later" / row["path"] for row in rows]
    images = [base64.b64encode(file.read_bytes()).decode() for file in files]
    (run,) = (r for r in mlflow_runs(moved)[1] if r.data.tags["recommended"] == "true")
    python = bare_environment(Path(run.info.artifact_uri, "model"), tmp_path / "env")
    aside = user.workspace.rename(user.home / "aside")
    try:
        with serving(python, alias, moved) as post:
            answer = post({"dataframe_split": {"columns": ["image"], "data": [*zip(images)]}})
            refusal = post({"dataframe_records": [{"path": str(files[0])}]})
    finally:
        aside.rename(user.workspace)
    for row, each in zip(rows, answer.json()["predictions"], strict=True):
        confidence = pytest.approx(float(row["confidence"]), abs=1e-5)
        assert each == {"label": row["label"].removeprefix("'"), "confidence": confidence}
    assert (refusal.status_code, refusal.json()["message"][:24]) == (
        400,
        "This model refuses paths",
    )


def test_a_copied_model_predicts_into_a_csv(user, tmp_path):
    folder = shutil.copytree(user.workspace / user.rows["pcam"]["model"], tmp_path / "model")
    arguments = [folder, user.target, "--out", tmp_path / "out.csv", "--boxes", "--batch-size", 5]
    assert "Skipped other/empty.png" in call(
        user.command, "predict", *arguments, HF_HUB_OFFLINE="1"
    )
    rows = read_rows(tmp_path / "out.csv")
    assert list(rows[0]) == ["path", "label", "confidence", "left", "top", "right", "bottom"]
    assert len(rows) == 19
    assert "./=1+1/copy.png" in {row["path"] for row in rows}
    expected = pcam.load(folder).predict(user.target / row["path"] for row in rows)
    for row, each in zip(rows, expected, strict=True):
        assert row["label"] == {"=1+1": "'=1+1"}.get(each.label, each.label)
        assert float(row["confidence"]) == pytest.approx(each.confidence, abs=1e-5)
        assert tuple(map(int, list(row.values())[3:])) == each.box


def test_export_writes_onnx_with_its_classes(user, tmp_path):
    assert "agrees with PyTorch" in call(
        user.command, "export", user.workspace, "--onnx", tmp_path / "m.onnx"
    )
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    method = session.get_modelmeta().custom_metadata_map["method"]
    assert user.rows[method]["recommended"] == "true"
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == sorted(CLASSES)
    assert session.get_inputs()[0].shape == ["batch", 3, 16, 16]
