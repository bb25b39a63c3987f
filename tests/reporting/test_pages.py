"""The report of a real workspace: one target with labels and one without, and two variants."""

import re
import shutil
from contextlib import chdir
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import pcam
from pipeline.reporting.figures.class_charts import class_charts, class_means
from pipeline.reporting.pages import write_pages
from pipeline.reporting.paper_tables import paper_tables
from pipeline.store.params import all_runs, read_params
from pipeline.store.plans import Comparability
from pipeline.store.results import read_results
from tests.browser import problems_in
from tests.workspaces import dvc, mlflow_runs, preloaded_python, toy_workspace

pytestmark = pytest.mark.xdist_group("pages")
needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    home = tmp_path_factory.mktemp("pages")
    folder = toy_workspace(
        home / "work",
        "abc",
        "tasks=[{source: a, target: b}, {source: a, target: c}]",
        "method.small={base: pcam, resolution: 0.5, pairing: {label_noise: 0.5}}",
        "methods=[source_only, small, fftat]",
    )
    for image in list(folder.glob("data/c/*/*")):
        image.rename(folder / "data/c" / image.name)
    python = preloaded_python()
    assert dvc(folder, "repro", PCAM_PYTHON=python).count("Results of seed 0:") == 1
    return folder


def titles(page):
    return set(re.findall("<h4>(.+?)</h4>", page.read_text()))


@needs_browser
def test_every_image_loads_and_nothing_goes_wrong(workspace):
    assert problems_in(workspace / "reports/index.html") == []


def test_figures_need_labels_only_for_accuracy(workspace):
    labelled, unlabelled = (titles(workspace / f"reports/tasks/a.{name}.html") for name in "bc")
    assert labelled - unlabelled == {
        *("Accuracy by class", "Confusion"),
        *("Confidence against accuracy", "Accuracy against coverage"),
    }
    assert unlabelled == {
        *("Training losses", "Round by round", "Predicted class shares", "Foreground rate"),
        *("Features of the source model", "Features after adaptation", "Where it looks"),
        *("Pairs after cropping", "Kept pairs", "Rejected pairs", "The least confident images"),
        *("Transferability", "Transferability graph", "What to do next", "Why this model"),
        "What to worry about",
    }


def test_the_verdict_is_first_and_provenance_leads_to_mlflow(workspace):
    page = (workspace / "reports/index.html").read_text()
    assert (
        page.index("pcam predict out/models/a/") < page.index("Results") < page.index("Provenance")
    )
    client, runs = mlflow_runs(workspace)
    assert len(runs) == 6
    for run in runs:
        assert run.data.tags["pcam.key"] in page
        figures = {each.path for each in client.list_artifacts(run.info.run_id, "figures")}
        assert {"figures/figures.html", "figures/class_shares.svg"} <= figures


def test_a_variant_is_a_model_of_its_base_at_its_resolution(workspace):
    model = pcam.load(workspace / "out/models/a/b/small/0")
    assert (model.card.method, model.card.preprocessing.size) == ("pcam", 8)
    assert len(model.predict(workspace.glob("data/b/red/*"))) == 6


@needs_browser
def test_thirty_tasks_are_split_into_linked_pages(workspace, tmp_path):
    copy, results = shutil.copytree(workspace / "out", tmp_path / "out"), []
    with chdir(tmp_path):
        for result in read_results(all_runs(read_params(workspace / "params.yaml"))[:3]):
            for number in range(30):
                results.append(replace(result, run=result.run._replace(target=f"t{number}")))
                for kind in ("models", "figures"):
                    if not (copy / kind / f"a/t{number}").exists():
                        (copy / kind / f"a/t{number}").symlink_to("b")
        write_pages(
            tmp_path, results, paper_tables(results, Comparability(name=None, unchanged=[])), []
        )
    page = tmp_path / "index.html"
    assert page.stat().st_size < 50_000
    assert [
        (tmp_path / link).exists() for link in re.findall('href="(tasks.+?)"', page.read_text())
    ] == [True] * 30
    assert problems_in(page) == []


def test_of_345_classes_the_charts_show_the_worst():
    truth = np.arange(345).repeat(4)
    predicted = np.where(truth >= 340, truth - 100, truth)
    names = [f"class{n}" for n in range(345)]
    task = SimpleNamespace(classes=names, answer_names=names, baseline_answers=truth)
    run = SimpleNamespace(method="pcam")
    outputs = SimpleNamespace(run=run, task=task, truth=truth, predicted=predicted, boxes={})
    charts = list(class_charts(outputs))
    assert len(charts) == 3
    for chart in charts:
        shown = set(re.findall(r"class(\d+)<", chart.svg.decode()))
        assert len(shown) == 20
        assert shown >= {"340", "344"}
        assert "20 of 345" in chart.note


def test_class_means_leave_out_unknown_labels():
    means = class_means(np.array([1, 0, 1, 1, 1]), np.array([0, 0, -1, 2, 3]), 3)
    np.testing.assert_array_equal(means, [50, np.nan, 100])
