"""`pcam predict` and `pcam export`, given a workspace."""

import json
import shutil
from pathlib import Path

import pytest

from pipeline.commands import predict
from pipeline.store import layout
from pipeline.store.recommended import keep_last_good, model_folder
from pipeline.store.results import Verdict, Verdicts
from tests.stores import command, refusal
from tests.toy import toy_classifier, toy_method, write_domain
from tests.workspaces import read_rows

PREDICT, EXPORT = ["predict", "work", "b", "--out", "out.csv"], ["export", "work", "--onnx", "m"]
BEST = "work/out/models/a/b/pcam/3"


def judged(**best):
    """Each target's recommended method with the seed 3. The seed 0 has another."""
    tasks = [{"source": "a", "target": target} for target in best]
    params = {"format_version": 1, "tasks": tasks, "methods": ["tvt", "pcam"], "seeds": [3, 0]}
    Path("work/params.yaml").write_text(json.dumps(params))
    for target, method in ((k, v) for k, v in best.items() if v):
        seeds = {"3": method, "0": "tvt"}
        found = {
            k: Verdict(recommended=v, reason="", scores={}, warnings={}) for k, v in seeds.items()
        }
        Verdicts(seeds=found).write("work" / layout.verdict("a", target))


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_domain(Path("b"), 1, count=1)
    toy_classifier(toy_method("source_only"), "source_only").save(BEST)


def test_it_means_the_first_seeds_recommended_model_whatever_the_report_says(capsys):
    judged(b="pcam")
    Path("work/reports").mkdir()
    Path("work/reports/results.csv").write_text("as a spreadsheet;saved it")
    command(*PREDICT)
    assert f"recommended model, {BEST}." in capsys.readouterr().err
    command("predict", BEST, "b", "--out", "direct.csv")
    assert Path("out.csv").read_text() == Path("direct.csv").read_text()
    assert "cannot be" in refusal(capsys, "export", "work", "--onnx", f"{BEST}/model.json")


def test_a_task_that_was_added_and_not_yet_run_loses_no_model():
    judged(b="pcam", c=None)
    assert model_folder(Path("work")) == Path(BEST)
    keep_last_good(Path("work"))
    shutil.rmtree("work/out")
    assert model_folder(Path("work")).is_relative_to(Path("work").absolute() / layout.LAST_GOOD)


@pytest.mark.parametrize("arguments", [PREDICT, EXPORT])
@pytest.mark.parametrize(
    ("best", "message"),
    [
        ({"b": None}, "no recommended model yet"),
        ({"b": "gone"}, "no recommended model yet"),
        ({"b": "pcam", "c": "tvt"}, f"one: {BEST}, work/out/models/a/c/tvt/3."),
    ],
)
def test_without_one_such_model_it_says_why(best, message, arguments, capsys):
    judged(**best)
    assert message in refusal(capsys, *arguments)


def test_predict_reads_the_chosen_column_of_paths():
    Path("both.csv").write_text("day,night\nb/red/00.png,b/blue/20.png\n")
    arguments = Path(BEST), Path("both.csv"), Path("out.csv"), 1, False, "cpu"
    predict.run(*arguments, path_column=["night"])
    assert [row["path"] for row in read_rows(Path("out.csv"))] == ["b/blue/20.png"]
