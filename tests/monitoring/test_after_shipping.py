"""The checks of a shipped model, on a real workspace that has wrong labels and gets worse."""

import json
import re
import shutil
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageFilter

import pcam
from pcam.errors import UserError
from pcam.serving import TableModel
from tests.browser import problems_in
from tests.stores import command, refusal
from tests.toy import write_domain
from tests.workspaces import NO_TEACHERS, SMALL, call, mlflow_runs, preloaded_python, read_rows

pytestmark = pytest.mark.xdist_group("shipping")

SWAPPED = {"00.png": ("green", "red"), "11.png": ("blue", "green")}


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    home, python = tmp_path_factory.mktemp("shipping"), preloaded_python()
    write_domain(home / "a", 0, count=14)
    for name, (label, truth) in SWAPPED.items():
        (home / "a" / truth / name).rename(home / "a" / label / name)
    write_domain(home / "b", 1, count=40, brighter=20)
    for folder in ("blurred", "foreign"):
        (home / folder).mkdir()
    for path in write_domain(home / "new", 2, count=15, brighter=20):
        Image.open(path).filter(ImageFilter.GaussianBlur(2)).save(home / "blurred" / path.name)
        pixels = np.asarray(Image.open(path)).copy()
        pixels[4:16, 4:20] = 250
        Image.fromarray(pixels).save(home / "foreign" / path.name)

    def run(*arguments):
        start = (python, "-P", "-m", "pcam_pipeline.cli", "run", "work")
        return call(*start, *arguments, cwd=home, PCAM_PYTHON=python)

    task = ("--source", "a", "--target", "b", "--unknown", "--methods", "self_training")
    settings = (*SMALL, NO_TEACHERS, "method.self_training={}")
    first = run(*task, "--preset", "cpu", "--set", *settings, "pretrain.steps=60")
    shutil.copytree(home / "work", home / "good", symlinks=True)
    untrained = (
        "pretrain={steps: 1, batch_size: 8, lr: 1.0e-9}",
        "adapt.steps=1",
        "adapt.lr=1.0e-9",
    )
    second = run("--held-out", "new", "--set", *untrained)
    return SimpleNamespace(home=home, first=first, second=second, again=run())


@pytest.fixture(autouse=True)
def at_home(shipped):
    with chdir(shipped.home):
        yield


def outcome(capsys, *arguments):
    try:
        command(*arguments, "--json")
    except SystemExit as stop:
        return stop.code, json.loads(capsys.readouterr().out)
    return 0, json.loads(capsys.readouterr().out)


def good_model():
    (row,) = (r for r in read_rows(Path("good/reports/results.csv")) if r["recommended"] == "true")
    return Path("good", row["model"])


def test_drift_is_found_in_blurred_images_alone(capsys):
    for unchanged in ("new", "b"):
        status, found = outcome(capsys, "drift", "good", unchanged)
        assert (status, found["drifted"], found["reasons"]) == (0, False, [])
    status, found = outcome(capsys, "drift", "good", "blurred")
    assert (status, found["drifted"]) == (1, True)
    assert "blurrier" in found["reasons"][0]
    assert (
        pcam.drift(good_model(), [*map(Image.open, Path("blurred").iterdir())]).reasons
        == found["reasons"]
    )
    assert "15 readable images cannot" in refusal(capsys, "drift", "good", "new/red")


def test_predict_says_in_one_line_that_its_images_have_drifted(capsys):
    for folder, lines in (("new", 0), ("blurred", 1)):
        command("predict", "good", folder, "--out", "predictions.csv")
        assert capsys.readouterr().err.count("have drifted") == lines


def test_a_kind_that_the_target_lacked_is_rejected_in_python_onnx_and_serving():
    model, foreign = pcam.load(good_model()), sorted(Path("foreign").iterdir())
    paths = [*foreign, *sorted(Path("new").glob("*/*"))]
    found = model.predict(paths)
    rejected = np.array([each.label == "(unknown)" for each in found])
    assert rejected[:45].mean() > 0.9
    assert rejected[45:].mean() < 0.2
    assert [*TableModel(model).predict(paths)["label"]] == [each.label for each in found]
    command("export", "good", "--onnx", "model.onnx")
    views = [Image.open(each).resize((16, 16), Image.Resampling.BILINEAR) for each in paths]
    batch = np.stack(views).astype(np.float32).transpose(0, 3, 1, 2) / 255
    (unknown,) = onnxruntime.InferenceSession("model.onnx").run(["unknown"], {"images": batch})
    np.testing.assert_allclose(unknown, [each.unknown for each in found], atol=2e-3)


def test_a_model_without_a_summary_or_with_a_damaged_one_is_refused(tmp_path):
    file = shutil.copytree(good_model(), tmp_path / "model") / "model.json"
    card = json.loads(file.read_text())
    card["target"]["looks"]["float16"] = "AAA="
    file.write_text(json.dumps(card))
    with pytest.raises(UserError, match="is damaged"):
        pcam.load(file.parent)
    file.write_text(json.dumps(card | {"target": None, "limit": None}))
    with pytest.raises(UserError, match="no summary"):
        pcam.drift(file.parent, "new")


def test_compare_fails_only_for_a_worse_model_and_a_rerun_says_the_same(shipped, capsys):
    status, found = outcome(capsys, "compare", "good", "work", "new")
    old, new = (
        outcome(capsys, "evaluate", each, "new")[1]["accuracy"] for each in ("good", "work")
    )
    assert status == 1
    assert found["low"] < found["difference"] == pytest.approx(new - old)
    assert found["high"] < 0
    assert outcome(capsys, "compare", "work", "good", "new")[0] == 0
    assert pcam.compare(good_model(), good_model(), "new").difference == 0
    (line,) = re.findall("Before, the recommended.+", shipped.second)
    assert f"on 45 held-out images, a difference of {found['difference']:+.1f} points" in line
    assert "Before, the recommended" not in shipped.first + shipped.again
    assert "no labelled image" in refusal(capsys, "compare", "good", "work", "blurred")


def test_the_alias_stays_on_the_better_model(shipped):
    client, runs = mlflow_runs(shipped.home / "work")
    assert "The alias stays on version 1" in shipped.second
    assert str(client.get_model_version_by_alias("pcam-a-to-b", "recommended").version) == "1"
    assert len(client.search_model_versions()) == 2
    (marked,) = (each for each in runs if each.info.run_name.startswith("✓"))
    assert marked.info.run_id == client.get_model_version("pcam-a-to-b", "2").run_id


def test_an_mlflow_run_lasts_as_its_training_did_and_has_final_figures_at_step_0(shipped):
    client, runs = mlflow_runs(shipped.home / "work")
    for run in (each.info for each in runs):
        record = json.loads(Path(client.download_artifacts(run.run_id, "run.json")).read_text())
        assert run.end_time - run.start_time == round(1000 * record["seconds"]) > 0
        assert {each.step for each in client.get_metric_history(run.run_id, "accuracy")} == {0}


def test_the_audit_lists_the_swapped_labels_and_keeps_corrections(shipped, capsys):
    assert "2 of the source's 42 labels look wrong" in shipped.first
    for given in (["good"], ["good"], [good_model(), "--source", "a"]):
        command("audit", *given, "--out", "checks/audit.csv")
        rows = read_rows(file := Path("checks/audit.csv"))
        assert {Path(r["path"]).name: (r["label"], r["guess"]) for r in rows} == SWAPPED
        assert all((file.parent / row["path"]).is_file() for row in rows)
    assert {Path(each.path).name: each[1:] for each in pcam.audit(good_model(), "a")} == SWAPPED
    assert problems_in(file.with_suffix(".html").absolute()) == []
    command("audit", good_model(), "--source", "new", "--out", file)
    command("audit", "good", "--out", file)
    file.write_text(file.read_text().replace("green,red", "red,red"))
    assert "would be overwritten" in refusal(capsys, "audit", "good", "--out", file)
    assert "with --source" in refusal(capsys, "audit", good_model(), "--out", "other.csv")


def test_an_audit_without_suspects_writes_a_page_that_says_so():
    command("audit", good_model(), "--source", "new", "--out", "clean.csv")
    assert read_rows(Path("clean.csv")) == []
    page = Path("clean.html").read_text()
    assert "No label looks wrong" in page
    assert "<script" not in page


def test_the_report_links_to_all_the_doubtful_images():
    (link,) = re.findall(r'href="(\S+doubtful.csv)"', Path("work/reports/index.html").read_text())
    command("predict", "work", "b", "--out", "target.csv")
    doubtful = {r["path"] for r in read_rows(Path("target.csv")) if float(r["confidence"]) < 0.8}
    assert {row["path"] for row in read_rows(Path("work/reports", link))} == doubtful
