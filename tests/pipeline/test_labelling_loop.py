"""The loop of docs/own-data.md, on a target that has a class and a kind of image too many."""

import csv
import json
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from threadpoolctl import threadpool_limits

import pcam
from pcam.export import TOLERANCE, export_onnx
from pcam.judging.verdict import decide
from pipeline.stages import recommend
from pipeline.store.layout import Run
from pipeline.store.remarks import estimate_caveat
from pipeline.store.stage import Stage
from tests.toy import COLOURS, same_weights, write_domain
from tests.workspaces import (
    ROOT,
    SMALL,
    call,
    mlflow_runs,
    preloaded_python,
    read_rows,
    small_settings,
)

pytestmark = pytest.mark.xdist_group("loop")

STUDENT = "method.pcam={pairing: {with_teachers: true, labels: propagation, pairs: every_target}}"
EXTRA = {"white": 160, "junk": -90}


def write_target(folder):
    random, paths = np.random.default_rng(0), write_domain(folder, 1, count=14, brighter=20)
    for name, change in EXTRA.items():
        (folder / name).mkdir()
        for number in range(14):
            pixels = random.integers(0, 90, (20, 24, 3))
            pixels[4:16, 4:20] += change
            paths.append(folder / name / f"{number}.png")
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(paths[-1])
    return paths


def fill_in(file):
    rows = read_rows(file)
    for row in rows:
        row["label"] = (file.parent / row["path"]).parent.name.replace("junk", "unknown")
    with file.open("w", newline="") as opened:
        csv.writer(opened).writerows([rows[0], *(row.values() for row in rows)])
    return [(file.parent / row["path"]).resolve() for row in rows]


@pytest.fixture(scope="module")
def user(tmp_path_factory, encoders):
    home, python = tmp_path_factory.mktemp("loop"), preloaded_python()
    write_domain(home / "labelled", 0, count=8)
    images, work = write_target(home / "unlabelled"), home / "work"
    teachers = f"teachers.encoders=[{encoders['siglip']}, {encoders['timm']}]"
    page = (ROOT / "docs/own-data.md").read_text()

    def documented(start, *more):
        (line,) = re.findall(f"(?m)^pcam {start}.*", page)
        command = [python, "-P", "-m", "pcam_pipeline.cli", *shlex.split(line)[1:], *more]
        return call(*command, cwd=home, PCAM_PYTHON=python, PCAM_CACHE_DIR=str(home / "cache"))

    def results():
        return {row["method"]: row for row in read_rows(work / "reports/results.csv")}

    small = ["--preset=cpu", "--methods=teacher,pcam", "--set", *SMALL, teachers, STUDENT]
    small.append(f"teachers.patches={encoders['deep']}")
    first_output, before = documented("run work --source", *small), results()
    documented("suggest work --out labels")
    given = fill_in(home / "labels.csv")
    documented("run work --target-labels")
    after = results()
    documented("suggest work --out sample")
    sample = fill_in(home / "sample.csv")
    shutil.copytree(work / after["teacher"]["model"], home / "model")
    evaluated = json.loads(re.search(r"(?sm)^{.*}", documented("evaluate", "--json"))[0])
    return SimpleNamespace(**locals())


def test_the_first_run_names_the_flag_and_shows_both_accuracies(user):
    assert "Run again with --unknown" in user.first_output
    assert (user.before["teacher"]["accuracy"], user.before["teacher"]["h_score"]) == (
        "100.00",
        "0.00",
    )
    assert re.search(r"(?m)^ *teacher .* 60\.0 ", user.first_output)  # 42 right of 70


@pytest.mark.parametrize(
    ("methods", "least", "teacher", "scored"),
    [
        ("pcam, teacher", 10, "teacher", ["teacher"]),
        ("pcam, teacher", 31, "teacher", []),
        ("pcam", 10, None, []),
    ],
)
def test_the_verdict_knows_the_teacher_and_how_well_it_foresees_enough_given_labels(
    methods, least, teacher, scored, user, monkeypatch
):
    monkeypatch.chdir(user.work)
    asked, names = [], ["source_only", *methods.split(", ")]
    monkeypatch.setattr("pcam.steps.judge.LEAST_GIVEN", least)
    monkeypatch.setattr("pcam.steps.judge.decide", lambda *a: asked.append(a) or decide(*a))
    recommend._verdict(Stage(), [Run("labelled", "unlabelled", name, 0) for name in names])
    ((*_, taught, left_out, _),) = asked
    assert (taught.teacher, [*left_out]) == (teacher, scored)
    assert all(0.5 < each <= 1 for each in left_out.values())


def test_the_labels_teach_a_new_class_and_what_is_unknown(user):
    model = pcam.load(user.home / "model")
    assert model.classes == sorted([*COLOURS, "white"])
    pairs = zip(user.images, model.predict(user.images), strict=True)
    answers = Counter((path.parent.name, each.label) for path, each in pairs)
    assert answers["white", "white"] == answers["junk", "(unknown)"] == 14
    assert all(answer in (truth, "(unknown)") for truth, answer in answers)
    assert sum(answers[name, name] for name in COLOURS) >= 0.9 * 42


@pytest.mark.parametrize("method", ["source_only", "teacher", "pcam"])
def test_the_scores_are_the_saved_models_without_the_given_images(method, user):
    rest = [p for p in user.images if p not in user.given and p.parent.name != "junk"]
    predictions = pcam.load(user.work / user.after[method]["model"]).predict(rest)
    right = [each.label == path.parent.name for each, path in zip(predictions, rest, strict=True)]
    file = user.work / f"out/evaluations/labelled/unlabelled/{method}/0/evaluation.json"
    stored = json.loads(file.read_text())
    assert (stored["given"], stored["target"]["images"]) == (30, len(rest))
    assert stored["target"]["accuracy"] == pytest.approx(100 * np.mean(right))


def test_the_random_sample_measures_the_model(user):
    assert not set(user.sample) & set(user.given)
    predictions = pcam.load(user.home / "model").predict(user.sample)
    truth = np.array([Path(e.path).parent.name.replace("junk", "(unknown)") for e in predictions])
    right = truth == [each.label for each in predictions]
    assert user.evaluated["accuracy"] == pytest.approx(100 * right[truth != "(unknown)"].mean())
    assert user.evaluated["accuracy_of_all"] == pytest.approx(100 * right.mean())


def test_the_teacher_looks_at_patches_only_once_there_are_labels(user, tmp_path):
    earlier = pcam.load(user.work / "earlier/1" / user.before["teacher"]["model"])
    model = pcam.load(user.home / "model")
    assert [card.patches for card in earlier.method.cards] == [False, False]
    assert [card.patches for card in model.method.cards] == [False, False, True]
    assert model.method.weight[:, -80:].abs().sum(dim=0).min() > 0
    assert export_onnx(model, tmp_path / "model.onnx") < TOLERANCE


@pytest.mark.parametrize(("given", "labels"), [(0, "no labels"), (30, "only the labels given")])
def test_the_estimate_says_which_labels_it_used(given, labels):
    result = SimpleNamespace(evaluation=SimpleNamespace(from_sample=None, given=given))
    assert f"estimate uses {labels}" in estimate_caveat(result)


def test_the_earlier_models_are_kept(user):
    (row,) = (r for r in read_rows(user.work / "earlier/1/results.csv") if r["method"] == "teacher")
    assert row == user.before["teacher"]
    assert pcam.load(user.work / "earlier/1" / row["model"]).answers == sorted(COLOURS)


def test_onnx_and_mlflow_answer_unknown(user, tmp_path):
    import mlflow

    model, paths = pcam.load(user.work / user.after["pcam"]["model"]), user.images[-1::-14]
    expected = model.predict(paths)
    assert expected[0].label == "(unknown)"
    export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    size = (model.input_size,) * 2
    pixels = [pcam.read_image(path).resize(size, Image.Resampling.BILINEAR) for path in paths]
    batch = np.array(pixels, np.float32).transpose(0, 3, 1, 2) / 255
    probabilities, unknown = session.run(["probabilities", "unknown"], {"images": batch})
    names = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert [names[n] for n in probabilities.argmax(axis=1)] == [each.label for each in expected]
    np.testing.assert_allclose(unknown, [each.unknown for each in expected], atol=1e-3)

    _, runs = mlflow_runs(user.work)
    latest = next(run for run in runs if run.data.tags["method"] == "pcam")
    served = mlflow.pyfunc.load_model(f"{latest.info.artifact_uri}/model")
    table = served.predict([str(path) for path in paths])
    assert [*table] == ["path", "label", "confidence", "unknown"]
    assert table["label"].tolist() == [each.label for each in expected]


@pytest.mark.parametrize("method", ["teacher", "pcam"])
def test_python_gives_the_same_model(method, user, monkeypatch):
    # An image's features depend in their last bits on the size of its batch.
    monkeypatch.setenv("PCAM_CACHE_DIR", str(user.home / "cache"))
    settings = small_settings(STUDENT) | {"teachers": {"patches": user.encoders["deep"]}}
    settings["teachers"]["encoders"] = [str(user.encoders[each]) for each in ("siglip", "timm")]
    with threadpool_limits(1):
        ours = pcam.adapt(
            user.home / "labelled",
            user.home / "unlabelled",
            method,
            preset="cpu",
            settings=settings,
            target_labels=user.home / "labels.csv",
        )
    theirs = pcam.load(user.work / user.after[method]["model"])
    assert same_weights(ours, theirs)
    assert ours.card.temperature == theirs.card.temperature
    np.testing.assert_allclose(ours.card.unknown.weight, theirs.card.unknown.weight, atol=1e-2)
