"""The command line, as far as it goes without training."""

import json
import logging
import re
import sys
from pathlib import Path

import pytest

from pcam.config.presets import preset_names, preset_text
from pcam.config.yaml_text import parse_yaml
from pcam.errors import UserError
from pcam.inputs.spreadsheet_cells import text_cell
from pipeline.cli import main
from pipeline.config.editing import ParamsEditor, differences
from pipeline.config.schema import check_params
from pipeline.config.templates import refuse_outdated_dag
from pipeline.config.workspace import set_up
from tests.toy import toy_classifier, toy_method, write_domain
from tests.workspaces import ROOT, call, read_rows

RUN = ["run", "work", "--source", "a", "--target", "b", "--preset", "cpu"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("pcam", "pipeline"):  # the command line takes these loggers over
        for attribute in ("handlers", "propagate"):
            logger = logging.getLogger(name)
            monkeypatch.setattr(logger, attribute, getattr(logger, attribute))
    write_domain(Path("a"), 0)
    write_domain(Path("b"), 1)


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code == 2
    return capsys.readouterr().err


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "pipeline.cli", "run", "--help"]
    output = call(*command, cwd=ROOT)
    assert "--source PATH" in output
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert not imported & {"torch", "numpy", "dvc", "mlflow", "pydantic", "PIL"}


@pytest.mark.parametrize(
    ("source", "message"),
    [("a/red", "two classes or more"), ("empty", "No images found"), ("none", "does not exist")],
)
def test_a_bad_source_is_refused_without_torch(source, message):
    Path("empty").mkdir()
    command = [sys.executable, "-X", "importtime", "-m", "pcam_pipeline.cli", "run", "work"]
    output = call(*command, "--source", source, "--target", "b", status=2)
    assert message in output
    assert "torch" not in {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert not Path("work").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "adapt.stepz=3"], "Unknown setting 'adapt.stepz'. Did you mean 'steps'?"),
        (["--set", "adpat.steps=3"], "Did you mean 'adapt'?"),
        (["--set", "adapt.lr=-1"], "'adapt.lr' cannot be -1"),
        (["--set", "adapt.lr=.nan"], "'adapt.lr' cannot be nan"),
        (["--set", "method.pcam.box_treshold=0.2"], "Did you mean 'box_threshold'?"),
        (["--set", "method.pcam.steps=2"], "Did you mean 'training.steps'?"),
        (["--set", "method.fftat.training.clip=0"], "'method.fftat.training.clip' cannot be 0"),
        (["--set", "method.pcan.crop=false"], "Did you mean 'pcam'?"),
        (["--set", "seeds=[1, 1]"], "same entry twice"),
        (["--set", "seeds.first=1"], "holds no settings"),
        (["--set", "adapt.steps"], "needs KEY=VALUE"),
        (["--set", "seeds=[1"], "not valid YAML"),
        (["--set", "sources=['a; ls']"], "cannot be a name"),
        (["--set", "runtime.device=cuda:99"], "99"),
        (["--set", "runtime.processes=7"], "7 processes cannot share"),
        (["--set", "domains={a: ~/a, b: b}"], "Write the whole path"),
        (["--set", "watch=['a; ls']"], "'watch.0' cannot be"),
        (["--methods", "mine", "--set", "method.mine.base=absent:Mine"], "No module named"),
        (["--methods", "ftat"], "Did you mean 'fftat'?"),
        (["--preset", "cpuu"], "Did you mean 'cpu'?"),
        (["--source", "nowhere"], "nowhere does not exist"),
        (["--source", "."], "would lie inside"),
        (["--target", "a"], "give --target once"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(arguments, message, capsys):
    assert message in refusal(capsys, *RUN, *arguments)
    assert not Path("work").exists()


@pytest.mark.parametrize("name", ["dvc.yaml", "params.yaml", "out", "reports/results.csv"])
def test_a_users_own_file_is_not_overwritten(name, capsys):
    path = Path("work", name)
    path.parent.mkdir(parents=True)
    path.write_text("mine: 1\n")
    assert str(path) in refusal(capsys, *RUN)
    assert path.read_text() == "mine: 1\n"


def test_a_broken_link_is_named(capsys):
    Path("b/red/gone.png").symlink_to("nowhere")
    assert "b/red/gone.png" in refusal(capsys, *RUN)


def test_a_new_workspace_has_the_commit_that_experiments_need():
    main(["init", "work"])
    assert call("git", "status", "--short", cwd="work") == ""
    assert "params.yaml" in call("git", "show", "--name-only", cwd="work")


def test_init_keeps_edits_and_says_so(capsys):
    Path("work").mkdir()
    Path("work/.gitignore").write_text("mine")
    main(["init", "work"])
    assert {"params.yaml", "dvc.yaml", "prefect.yaml", "data", "reports"} <= {
        path.name for path in Path("work").iterdir()
    }
    assert Path("work/.gitignore").read_text().startswith("mine\n/.pcam\n")
    edited = [Path("work/params.yaml"), Path("work/dvc.yaml")]
    for path in edited:
        path.write_text(path.read_text() + "# mine\n")
    main(["init", "work"])
    assert [path.read_text()[-7:] for path in edited] == ["# mine\n"] * 2
    assert "Keeping your own work/dvc.yaml" in capsys.readouterr().err
    assert "not from the preset 'cpu'" in refusal(capsys, "init", "work", "--preset", "cpu")


@pytest.mark.parametrize("own", ["", "  mine:\n    cmd: sh my_pipeline/stage.sh\n"])
def test_another_versions_dag_is_refused_until_init_updates_it(own):
    main(["init", "work"])
    dag = Path("work/dvc.yaml")
    older = re.sub(r"\(\w+\)", "(older)", dag.read_text(), count=1)
    edited = older.replace("\nstages:\n", f"\nstages:\n{own}")
    dag.write_text(edited)
    with pytest.raises(UserError, match="run pcam init"):
        refuse_outdated_dag(Path("work"))
    main(["init", "work"])
    refuse_outdated_dag(Path("work"))
    assert parse_yaml(dag.read_text()) == parse_yaml(edited)
    assert [copy.read_text() for copy in Path("work/.pcam").glob("dvc.*")] == [edited] * bool(own)


def test_the_gpu_preset_is_the_cpu_preset_with_its_changes():
    cpu, gpu = (parse_yaml(preset_text(name)) for name in ("cpu", "gpu"))
    changed = {line.partition(":")[0] for line in differences(cpu, gpu)}
    stated = parse_yaml((ROOT / "pcam/config/presets/gpu.yaml").read_text())
    assert changed == stated.keys() - {"extends"} | {"preset"}
    assert (gpu["preset"], gpu["backbone"]["image_size"]) == ("gpu", 224)


def test_replaced_settings_are_kept_as_a_copy():
    for preset in ("digits", "cpu", "gpu"):
        set_up(Path("work"), preset_text(preset))
    copies = [Path(f"work/.pcam/params.{n}.yaml").read_text() for n in (1, 2)]
    assert copies == [preset_text("digits"), preset_text("cpu")]


@pytest.mark.parametrize("preset", preset_names())
def test_each_preset_is_valid_and_its_methods_inherit(preset):
    editor = ParamsEditor(preset_text(preset), Path("work"))
    editor.choose_task(Path("a"), Path("b"))
    for assignment in ("adapt.epochs=2", "adapt.clip=3", "method.tvt.training.steps=5"):
        editor.assign(assignment)
    editor.assign("pairing.label_noise=0.25")
    recipes = check_params(parse_yaml(editor.text))[1]
    assert (recipes["tvt"].training.total_steps(10**6), recipes["tvt"].training.clip) == (5, 3)
    assert recipes["cdtrans"].settings.pairing.label_noise == 0.25


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (("x/amazon/images", "x/dslr/images"), ["amazon", "dslr"]),
        (("Real World", "-v1.2"), ["Real_World", "v1_2"]),
        (("007", "true"), ["007", "true"]),
        (("a", "a"), ["source", "target"]),
    ],
)
def test_domains_are_named_after_their_paths(paths, names):
    for path in paths:
        Path(path).mkdir(parents=True, exist_ok=True)
    editor = ParamsEditor(preset_text("cpu"), Path("work"))
    editor.choose_task(*map(Path, paths))
    assert list(editor.values["domains"]) == names


def test_check_counts_classes_and_names_bad_files(capsys):
    for number in range(4):
        Path(f"a/red/0{number}.png").write_bytes(b"")
    main(["check", "a", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert (found["images"], found["classes"]) == (14, {"blue": 6, "green": 6, "red": 2})
    assert found["skipped"][0] == {"path": "red/00.png", "reason": "empty file"}
    main(["check", "a"])
    assert "Imbalance: 3.0 to 1" in capsys.readouterr().out


def test_predict_keeps_names_aligned_around_bad_files(capsys):
    model = toy_classifier(toy_method("source_only"), "source_only")
    model.save("model")
    for name in ("blue/20", "green/13", "red/05"):
        Path(f"b/{name}.png").write_bytes(b"")
    Path("b/gone.png").symlink_to("nowhere")
    main(["predict", "model", "b", "--out", "new/out.csv", "--batch-size", "4"])
    said = capsys.readouterr().err
    assert "gone.png: broken link" in said
    assert "Skipped 4 files" in said
    rows = read_rows(Path("new/out.csv"))
    expected = model.predict(Path("b", row["path"]) for row in rows)
    assert len(rows) == 15
    assert [float(row["confidence"]) for row in rows] == pytest.approx(
        [each.confidence for each in expected], abs=1e-5
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "a", "b", "--out", "out.csv"], "a is no model folder"),
        (["predict", "model", "nowhere", "--out", "out.csv"], "nowhere does not exist"),
        (["predict", "model", "model", "--out", "out.csv"], "no readable image"),
        (["predict", "model", "out.csv", "--out", "out.csv"], "other than the input"),
        (["predict", "model", "b", "--out", "out.csv", "--batch-size", "0"], "1 or more"),
        (["predict", "model", "b", "--out", "out.csv/inside.csv"], "Check the path"),
        (["export", "model", "--onnx", "model/model.json"], "give another name"),
        (["publish"], "Run this in a workspace"),
    ],
)
def test_a_failed_command_leaves_earlier_output_alone(arguments, message, capsys):
    toy_classifier(toy_method("source_only"), "source_only").save("model")
    main(["predict", "model", "b", "--out", "out.csv"])
    earlier = Path("out.csv").read_text()
    assert message in refusal(capsys, *arguments)
    assert Path("out.csv").read_text() == earlier


def test_formulas_become_text_and_numbers_stay():
    cells = ["=1", " +a", "@a", "-a", "\t1", "-1", "a=1"]
    assert list(map(text_cell, cells)) == ["'=1", "' +a", "'@a", "'-a", "'\t1", "-1", "a=1"]
