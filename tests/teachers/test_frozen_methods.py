"""`teacher`, `zero_shot` and a student, from two sources, in Python and through the pipeline."""

import json
import re
import shutil
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors import safe_open
from threadpoolctl import threadpool_limits

import pcam
from pcam.errors import UserError
from pcam.export import export_onnx
from pcam.hashing import file_hash
from pipeline.stages import adapt
from pipeline.store.features import FirstLabels
from pipeline.store.runs import Predictions
from pipeline.store.stage import Stage
from pipeline.store.tables import read_table
from tests.servers import bare_environment
from tests.toy import COLOURS, same_weights, write_domain
from tests.workspaces import (
    SMALL,
    call,
    mlflow_runs,
    preloaded_python,
    read_rows,
    run_log,
    small_settings,
    stages_run,
)

pytestmark = pytest.mark.xdist_group("teachers")

STUDENT = "{pairing: {with_teachers: true, labels: propagation, pairs: every_target}}"


@pytest.fixture(scope="module")
def user(tmp_path_factory, encoders):
    home = tmp_path_factory.mktemp("teachers")
    write_domain(home / "a", 0, COLOURS[:2])
    write_domain(home / "b", 1, ("Red", "Green", "blue"))
    images = write_domain(home / "c", 2, brighter=20)
    copies = [str(shutil.copytree(encoders[name], home / name)) for name in ("siglip", "timm")]
    python = preloaded_python()
    variables = {"PCAM_PYTHON": python, "PCAM_CACHE_DIR": str(home / "cache")}
    command = [python, "-P", "-m", "pcam_pipeline.cli", "run", "work"]
    arguments = ["--source=a", "--source=b", "--target=c", "--preset=cpu", "--methods=tvt"]
    settings = [*SMALL, "teachers.encoders=[siglip, timm]", "teachers.descriptions.red=crimson"]
    settings.append(f"method.pcam={STUDENT}")
    call(*command, *arguments, "--set", *settings, cwd=home, **variables)
    encoded_unasked = (home / "cache").exists()
    unused, later = write_domain(home / "d", 3), write_domain(home / "e", 4, count=2, brighter=20)
    more = ["--methods=tvt,teacher,zero_shot,pcam", "--held-out=e", "--set", "domains.d=d"]
    output = call(*command, *more, cwd=home, **variables)
    workspace = home / "work"
    log = run_log(workspace)
    rows = {row["method"]: row for row in read_rows(workspace / "reports/results.csv")}
    return SimpleNamespace(**locals())


def test_teachers_work_only_when_asked_and_then_retrain_nothing(user):
    assert not user.encoded_unasked
    training = {each for each in stages_run(user.log) if each.startswith(("pretrain", "adapt"))}
    # The source model's stage trains nothing. It only takes its temperature from the teachers.
    methods = ("teacher", "zero_shot", "pcam", "source_only")
    assert training == {f"adapt@task0-{name}-0" for name in methods}


def test_the_teachers_label_once_and_their_features_are_stored_once(user):
    stages = user.log.split("Running stage '")
    fitted = [each.partition("'")[0] for each in stages if "The class names earn a trust" in each]
    assert fitted == ["label@task0-0", "adapt@task0-pcam-0"]  # which asks again about its crops
    stored = user.workspace.glob("out/**/features.parquet")
    assert sorted(each.parent.name for each in stored) == ["a_and_b", "c"]
    folder = user.workspace / "out/labels/a_and_b/c/0"
    record = read_table(folder / "labels.parquet")
    assert (record["probabilities"].shape, record["foreign_chance"].shape) == ((18, 3), (18,))
    np.testing.assert_equal(record, read_table(folder / "by_labeller/teachers.parquet"))


def test_held_out_images_are_encoded_once_and_an_unused_domain_never(user):
    cached = Counter()
    for path in user.home.glob("cache/features/*/*"):
        with safe_open(path, "pt") as file:
            cached.update(file.metadata()["images"].split())
    assert {cached[file_hash(each)] for each in user.later} == {2}  # by each teacher
    assert {cached[file_hash(each)] for each in user.unused} == {0}
    assert not len(read_table(user.workspace / "out/reference/d.parquet")["reference"])
    for method in ("teacher", "zero_shot"):
        found = pcam.load(user.workspace / user.rows[method]["model"]).predict(user.later)
        right = [e.label.lower() == p.parent.name for e, p in zip(found, user.later, strict=True)]
        assert user.rows[method]["held_out_accuracy"] == f"{100 * np.mean(right):.2f}"


def test_adapt_refuses_labels_that_its_digest_does_not_stand_for(user, monkeypatch, tmp_path):
    monkeypatch.chdir(shutil.copytree(user.workspace, tmp_path / "work", symlinks=True))
    folder = Path("out/labels/a_and_b/c/0")
    shutil.copyfile(folder / "by_labeller/source_model.parquet", folder / "labels.parquet")
    monkeypatch.setattr("sys.path", [*sys.path])
    with pytest.raises(UserError, match="have changed since `pair` ran"):
        adapt.run(Stage(), "a_and_b", "c", "teacher", 0)


def test_mlflow_has_the_source_model_with_its_new_temperature(user):
    (run,) = (r for r in mlflow_runs(user.workspace)[1] if r.data.tags["method"] == "source_only")
    (logged,) = Path(run.info.artifact_uri.removeprefix("file://")).rglob("model.json")
    card = user.workspace / user.rows["source_only"]["model"] / "model.json"
    assert logged.read_text() == card.read_text()


def test_both_sources_are_trained_on_with_their_classes_joined(user):
    assert user.rows["teacher"]["source"] == "a_and_b"
    summary = json.loads((user.workspace / "out/index/domains/a_and_b/summary.json").read_text())
    assert summary["classes"] == {"blue": 6, "green": 12, "red": 12}
    assert user.rows["teacher"]["accuracy"] == "100.00"


@pytest.mark.parametrize("method", ["teacher", "zero_shot"])
def test_the_saved_model_predicts_each_image_alone_as_it_was_scored(method, user):
    model = pcam.load(user.workspace / user.rows[method]["model"])
    alone = [list(model.predict(path)[0].probabilities.values()) for path in user.images]
    scored = Predictions(user.workspace / "out/runs/a_and_b/c" / method / "0").probabilities
    np.testing.assert_allclose(np.sort(alone, axis=0), np.sort(scored, axis=0), atol=1e-4)
    together = [list(each.probabilities.values()) for each in model.predict(user.images)]
    np.testing.assert_allclose(alone, together, atol=1e-4)
    assert len(model.method.encoders) == {"teacher": 2, "zero_shot": 1}[method]


def test_they_are_reported_and_logged_with_their_revisions(user):
    import mlflow

    assert "<summary>zero_shot " in (user.workspace / "reports/index.html").read_text()
    (run,) = (run for run in mlflow_runs(user.workspace)[1] if run.data.tags["method"] == "teacher")
    assert (run.data.metrics["accuracy"], run.data.params["teachers.revisions"].count(",")) == (
        100,
        1,
    )
    served = mlflow.pyfunc.load_model(f"{run.info.artifact_uri}/model")
    assert served.predict([str(user.images[-1])])["label"].tolist() == ["blue"]


def test_the_logged_teacher_needs_neither_pcam_nor_the_hub(user, tmp_path):
    (run,) = (run for run in mlflow_runs(user.workspace)[1] if run.data.tags["method"] == "teacher")
    logged = Path(run.info.artifact_uri, "model")
    program = (
        "import base64, mlflow, sys; image = base64.b64encode(open(sys.argv[2], 'rb').read()); "
        "print(*mlflow.pyfunc.load_model(sys.argv[1]).predict({'image': image.decode()}).label)"
    )
    arguments = [bare_environment(logged, tmp_path), "-c", program, logged, user.images[-1]]
    assert call(*arguments, cwd=tmp_path, HF_HUB_OFFLINE="1").splitlines()[-1] == "blue"


def test_adapt_gives_the_same_head_from_the_same_cache(user, monkeypatch):
    monkeypatch.setenv("PCAM_CACHE_DIR", str(user.home / "cache"))
    before = sorted(user.home.glob("cache/*/*/*"))
    settings = small_settings()
    settings["teachers"] = {"encoders": user.copies, "descriptions": {"red": "crimson"}}
    model = pcam.adapt(
        [user.home / "a", user.home / "b"], user.home / "c", "teacher", settings=settings
    )
    assert sorted(user.home.glob("cache/*/*/*")) == before
    saved = pcam.load(user.workspace / user.rows["teacher"]["model"])
    torch.testing.assert_close(model.method.weight, saved.method.weight)


def test_a_student_is_paired_by_the_teachers_and_is_the_same_from_adapt(user, monkeypatch):
    taught = Predictions(user.workspace / "out/runs/a_and_b/c/teacher/0").probabilities
    labels = FirstLabels(user.workspace / "out/pairs/a_and_b/c/pcam/0").label
    assert labels.tolist() == taught.argmax(axis=1).tolist()
    monkeypatch.setenv("PCAM_CACHE_DIR", str(user.home / "cache"))
    settings = small_settings(f"method.pcam={STUDENT}")
    settings["teachers"] = {"encoders": user.copies, "descriptions": {"red": "crimson"}}
    with threadpool_limits(1):  # as the stages were
        model = pcam.adapt([user.home / "a", user.home / "b"], user.home / "c", settings=settings)
    saved = pcam.load(user.workspace / user.rows["pcam"]["model"])
    assert same_weights(model, saved)
    assert len(saved.card.provenance["parameters"]["teachers"]["revisions"]) == 2


def test_each_models_cost_is_reported(user):
    logged = {run.data.tags["method"]: run.data.metrics for run in mlflow_runs(user.workspace)[1]}
    summary = (user.workspace / "reports/summary.txt").read_text()
    for method, row in user.rows.items():
        size = (user.workspace / row["model"] / "model.safetensors").stat().st_size / 1e6
        assert logged[method]["cost/megabytes"] == size
        shown = rf" {method} .* {size:.1f} +{logged[method]['cost/milliseconds']:.1f}\b"
        assert re.search(shown, summary)
        assert float(row["megabytes"]) == pytest.approx(size, abs=0.006)


def test_it_exports_without_the_teachers_folders(user, tmp_path):
    folder = shutil.copytree(user.workspace / user.rows["teacher"]["model"], tmp_path / "model")
    card = folder / "model.json"
    card.write_text(card.read_text().replace(str(user.home), "gone"))
    model = pcam.load(folder)
    export_onnx(model, tmp_path / "model.onnx")
    image = pcam.read_image(user.images[0]).resize((24, 24))
    batch = np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255
    logits, _, _ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"images": batch}
    )
    assert model.classes[logits.argmax()] == "red"


@pytest.mark.parametrize(
    "option", [{"attn_implementation": "some/kernel"}, {"auto_map": {"AutoModel": "a.B"}}]
)
def test_a_card_cannot_name_code(option, user, tmp_path):
    folder = shutil.copytree(user.workspace / user.rows["zero_shot"]["model"], tmp_path / "model")
    card = json.loads((folder / "model.json").read_text())
    card["settings"]["encoders"][0]["options"] |= option
    (folder / "model.json").write_text(json.dumps(card))
    with pytest.raises(UserError, match="could name code"):
        pcam.load(folder)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("teacher", {"teachers": None}, "Set teachers.encoders"),
        ("teacher", {"method.teacher.training.steps": 3}, "trains nothing"),
        ("zero_shot", {"teachers.encoders": ["timm"]}, "needs a teacher that reads text"),
    ],
)
def test_a_mistake_is_named(method, settings, message, user, monkeypatch):
    monkeypatch.chdir(user.home)
    with pytest.raises(UserError, match=message):
        pcam.adapt("a", Path("c"), method, preset="cpu", settings=settings)
