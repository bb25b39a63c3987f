import numpy as np
import pytest

from pcam.config.benchmarks import BENCHMARKS
from pipeline.reporting.paper_tables import paper_tables, times_tables
from pipeline.reporting.typesetting import latex, markdown, write_tables
from pipeline.store.layout import Run
from pipeline.store.plans import Comparability
from pipeline.store.results import Evaluation, Result, Verdict
from pipeline.store.runs import Times
from tests.workspaces import read_rows

TASKS = BENCHMARKS["office-home"].tasks
FIGURES = np.random.default_rng(0).uniform(50, 90, (2, 12, 3))  # method, task, seed


def scores(accuracy, **more):
    unread = {"images": 1, "accuracy_low": 0, "accuracy_high": 0, "unscored": 0}
    return {"accuracy": accuracy, "mean_class_accuracy": 0, "confusion": [], **unread, **more}


def result(task, method, seed, accuracy, best="pcam", **more):
    rounds = {"accuracy": [accuracy + 1, accuracy], "mean_class_accuracy": []}
    evaluation = Evaluation(**{"classes": [], "target": scores(accuracy), "rounds": rounds} | more)
    verdict = Verdict(recommended=best, reason="", scores={}, warnings={})
    return Result(Run(*task, method, seed), None, evaluation, verdict)


def office_home(tasks=TASKS):
    results = [
        result(task, method, seed, FIGURES[m, t, seed], best=("cdtrans", "pcam")[t % 2])
        for m, method in enumerate(("cdtrans", "pcam"))
        for t, task in enumerate(tasks)
        for seed in range(3)
    ]
    return paper_tables(results, Comparability(name="office-home", unchanged=["pcam"]))


def test_means_and_deviations_are_over_seeds():
    headline, oracle = office_home()
    rows = {row.title: row.cells for row in headline.rows}
    assert list(rows) == ["cdtrans†", "pcam", "pcam, published", "recommended"]
    first, means = FIGURES[1, 0], FIGURES[1].mean(axis=0)
    assert rows["pcam"]["art→clipart"] == pytest.approx((first.mean(), first.std(ddof=1)))
    assert rows["pcam"]["Mean"] == pytest.approx((means.mean(), means.std(ddof=1)))
    picked = np.r_[FIGURES[0, ::2], FIGURES[1, 1::2]].mean()
    assert rows["recommended"]["Mean"].mean == pytest.approx(picked)
    assert [rows["pcam, published"][c].mean for c in ("product→clipart", "Mean")] == [65.3, 81.3]
    assert oracle.caption.startswith("Oracle")
    assert oracle.rows[1].cells["Mean"].mean == pytest.approx(means.mean() + 1)


def test_the_published_mean_needs_all_tasks():
    assert list(office_home(TASKS[:2])[0].rows[2].cells) == ["art→clipart", "art→product"]


def test_visda_is_by_class_and_its_mean_is_over_classes(tmp_path):
    confusion = [[0, 0, 9], [0, 1, 1], [1, 1, 1], [1, 0, 1]]
    target = scores(0, confusion=confusion, mean_class_accuracy=70)
    more = {
        "classes": ["bus", "a_b & $c|"],
        "target": target,
        "rounds": {"accuracy": [], "mean_class_accuracy": [75]},
    }
    results = [result(("synthetic", "real"), "pcam", 0, 0, **more)]
    headline, oracle = paper_tables(results, Comparability(name="visda", unchanged=["pcam"]))
    assert markdown(headline).splitlines()[2:6] == [
        r"| Method | bus | a_b & $c\| | Mean |",
        "| --- | ---: | ---: | ---: |",
        "| pcam | 90.0 | 50.0 | 70.0 |",
        "| pcam, published | 90.1 |  | 91.4 |",
    ]
    assert r"Method & bus & a\_b \& \$c| & Mean \\" in latex(headline)
    assert markdown(oracle).splitlines()[-2:] == ["| pcam | 75.0 |", "| pcam, published | 91.4 |"]
    write_tables(tmp_path, [headline, oracle])
    assert list(read_rows(tmp_path / "results.csv")[0].values()) == [
        *("pcam", "ours", "false", "bus", "90.00", "")
    ]


def test_without_labels_there_is_no_table():
    results = [result(TASKS[0], "pcam", 0, 0, target=None)]
    assert paper_tables(results, Comparability(name=None, unchanged=[])) == []


def test_latex_has_a_label_and_marks_the_best_of_each_column():
    figures = {"cdtrans": (80.04, 70), "pcam": (79.96, 60)}
    results = [
        result(task, method, 0, each)
        for method, both in figures.items()
        for task, each in zip(TASKS[:2], both, strict=True)
    ]
    lines = latex(paper_tables(results, Comparability(name=None, unchanged=[]))[0]).splitlines()
    assert lines[3] == r"\label{tab:results}"
    assert lines[8:11] == [
        r"cdtrans & \textbf{80.0} & \textbf{70.0} & \textbf{75.0} \\",
        r"pcam & \textbf{80.0} & 60.0 & 70.0 \\",
        r"recommended & 80.0 & 60.0 & 70.0 \\",
    ]


def test_times_are_means_and_the_least_is_best(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = [
        Run("a", "b", method, seed) for method in ("cdtrans", "pcam", "teacher") for seed in (0, 1)
    ]
    assert times_tables(runs) == []
    for run, seconds in zip(runs[:4], [(10, 3), (20, 4), (30, 1), (50, 2)], strict=True):
        Times(training_seconds=seconds[0], test_seconds=seconds[1]).write(Times.file(run))
    assert latex(*times_tables(runs)).splitlines()[8:11] == [
        r"cdtrans & \textbf{15.0} & 3.5 \\",
        r"pcam & 40.0 & \textbf{1.5} \\",
        r"\bottomrule",
    ]
