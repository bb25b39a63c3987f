"""The two promises: programs written against a release still run, and what it stored still opens.

Each release is taken from Git and used for real. Then its packages are replaced by today's, as
`pip install --upgrade` would replace them.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from ruamel.yaml import YAML

import pcam
from pcam.training.checkpoints import Checkpoints
from pcam.training.trainer import Hooks
from pipeline.reporting.figures.charts import feature_charts
from pipeline.reporting.figures.galleries import galleries
from pipeline.reporting.figures.outputs import RunOutputs, TaskOutputs
from pipeline.store.layout import Run
from tests.pipeline.test_last_good import interrupt_adapting, predictions_of
from tests.releases.keepsakes import LOCATING, MODELS, PLAIN
from tests.toy import toy_method, toy_trainer, write_domain
from tests.workspaces import (
    NO_TEACHERS,
    ROOT,
    SMALL,
    call,
    environment,
    mlflow_runs,
    preloaded_python,
    read_rows,
    weights_in,
)

RELEASES = [
    "590d0a717292ced456eb13956fbe609c5a6ab972",
    "3a75feb1fb89dce0603a99080f375fdc5da373f1",
]
PCAM = ["-P", "-m", "pcam_pipeline.cli"]

pytestmark = pytest.mark.xdist_group("releases")


def install(tree, site):
    for package, folder in (("pcam", "pcam"), ("pcam_pipeline", "pipeline")):
        shutil.rmtree(site / package, ignore_errors=True)
        shutil.copytree(tree / folder, site / package, ignore=shutil.ignore_patterns("__pycache__"))


def history(workspace):
    # From a copy, as MLflow's open connections would read a store that has since been replaced.
    folder = Path(tempfile.mkdtemp(dir=workspace.parent))
    shutil.copy(workspace / "mlflow.db", folder)
    client, runs = mlflow_runs(folder)
    return {
        run.info.run_id: {
            "status": run.info.status,
            "parameters": run.data.params,
            "tags": run.data.tags,
            "curves": {
                name: [(m.step, m.value) for m in client.get_metric_history(run.info.run_id, name)]
                for name in run.data.metrics
            },
            "files": {
                path.relative_to(run.info.artifact_uri): path.read_bytes()
                for path in Path(run.info.artifact_uri).rglob("*")
                if path.is_file()
            },
        }
        for run in runs
    }


@pytest.fixture(scope="module", params=RELEASES, ids=lambda commit: commit[:7])
def release(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("release")
    tree, site, workspace = home / "tree", home / "site", home / "work"
    call("git", "archive", "--output", home / "tree.tar", request.param, cwd=ROOT)
    shutil.unpack_archive(home / "tree.tar", tree)
    install(tree, site)
    write_domain(home / "a", 0)
    write_domain(home / "b", 1, brighter=20)
    arguments = ["run", "work", "--source", "a", "--target", "b", "--preset", "cpu"]
    has_teachers = (tree / "pcam/teachers").exists()
    without_teachers = [NO_TEACHERS, "methods=[source_only, pcam, fftat]"] * has_teachers
    python = preloaded_python()
    variables = {"PYTHONPATH": str(site), "PCAM_PYTHON": python}
    call(python, *PCAM, *arguments, "--set", *SMALL, *without_teachers, cwd=home, **variables)
    assert (workspace / ".pcam/code/pcam").resolve() == site / "pcam"
    call(python, "-P", "-m", "keepsakes", home, PYTHONPATH=f"{tree}:{Path(__file__).parent}")
    install(ROOT, site)
    return SimpleNamespace(**locals())


@pytest.fixture
def workspace(release):
    """As the release left it. It keeps its place, since MLflow's store names absolute paths."""
    spare = shutil.copytree(release.workspace, release.home / "spare", symlinks=True)
    yield release.workspace
    shutil.rmtree(release.workspace)
    spare.rename(release.workspace)


def test_its_models_predict_the_same(release):
    stored = json.loads((release.home / "predictions.json").read_text())
    assert len(stored) > len(MODELS)
    for folder, rows in stored.items():
        found = pcam.load(folder).predict([row[0] for row in rows])
        for (path, label, confidence, box), row in zip(found, rows, strict=True):
            assert [path, label, pytest.approx(confidence, abs=1e-5), list(box)] == row


def test_its_checkpoint_resumes_to_its_weights(release, task):
    checkpoints = Checkpoints(release.home / "checkpoints")
    assert checkpoints.load()["position"][:2] == (4, 1)
    trainer = toy_trainer(toy_method("pcam", **LOCATING), task, hooks=Hooks(checkpoints), **PLAIN)
    trainer.run()
    last = max(release.home.glob("models/*"), key=lambda folder: int(folder.name))
    torch.testing.assert_close(trainer.method.state_dict(), pcam.load(last).method.state_dict())


def test_the_python_examples_of_its_docs_run(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(release.home / "models/0", "model")
    Path("unlabelled").mkdir()
    pcam.read_image(release.home / "a/red/00.png").save("unlabelled/0001.jpg")
    import_module("pcam.export").export_onnx(pcam.load("model"), Path("model.onnx"))
    pages = "".join(page.read_text() for page in sorted(release.tree.glob("docs/*.md")))
    # Examples that need a reader's own images or server cannot run here.
    found = re.findall(r"(?s)```python\n(.+?)```", pages)
    examples = [each for each in found if not re.search(r"pcam\.adapt\(|httpx", each)]
    assert len(examples) >= 3
    for example in examples:
        exec(example, {})


def test_its_public_names_are_where_they_were(release):
    exported = re.search(r"(?s)__all__ = \[(.+?)]", (release.tree / "pcam/__init__.py").read_text())
    names = [f"pcam.{name}" for name in re.findall(r"\w+", exported[1])]
    for file in release.tree.glob("pcam/methods/*.py"):
        if "\nMETHOD = " in (text := file.read_text()) or file.stem == "base":
            classes = re.findall(r"(?m)^class (\w+Settings|Method)\b", text)
            classes += re.findall(r"(?m)^METHOD = (\w+)", text)
            names += [f"pcam.methods.{file.stem}.{name}" for name in classes]
    deployments = YAML(typ="safe").load(release.workspace / "prefect.yaml")["deployments"]
    names += [each["entrypoint"] for each in deployments]
    names += ["pcam.data.batches.Batch", "pcam.errors.UserError", "pcam.serving._load_pyfunc"]
    assert {"pcam.methods.tvt.TVTSettings", "pcam_pipeline.flows.stage"} < set(names)
    program = (
        "import pkgutil, sys; print(all(map(callable, map(pkgutil.resolve_name, sys.argv[1:]))))"
    )
    output = call(sys.executable, "-P", "-c", program, *names, PYTHONPATH=str(release.site))
    assert output.splitlines()[-1] == "True"


def test_its_logged_models_load_from_mlflow(release):
    import mlflow

    stored = json.loads((release.home / "predictions.json").read_text())
    for run in mlflow_runs(release.workspace)[1]:
        rows = stored[str(release.workspace / "out/models/a/b" / run.data.tags["method"] / "0")]
        served = mlflow.pyfunc.load_model(f"{run.info.artifact_uri}/model")
        assert served.predict([row[0] for row in rows])["label"].tolist() == [r[1] for r in rows]


def test_its_results_are_read_as_they_were_published(release, workspace):
    output = call(release.python, *PCAM, "publish", cwd=workspace, **release.variables)
    assert "3 runs of this workspace, 0 of them just sent" in output


def test_its_figures_are_drawn_from_its_outputs(release, monkeypatch):
    monkeypatch.chdir(release.workspace)
    task = TaskOutputs(Run("a", "b", "source_only", 0), {})
    for method in ("pcam", "fftat"):
        outputs = RunOutputs(Run("a", "b", method, 0), task)
        drawn = [*feature_charts(outputs), *(each for each in galleries(outputs) if each.cards)]
        page = Path("out/figures/a/b", method, "section.html").read_text()
        theirs = set(re.findall("<h4>(.+?)</h4>", page))
        assert {each.title for each in drawn} <= theirs
        assert {each.title for each in outputs.explanations.figures} == theirs & {
            "Where it looks",
            "Transferability",
            "Transferability graph",
        }


def test_a_plain_repro_of_its_outdated_stages_stops_and_loses_nothing(release, workspace):
    before = (workspace / "reports/results.csv").read_text(), weights_in(workspace)
    done = subprocess.run(
        [release.python, "-P", "-m", "dvc", "repro"],
        cwd=workspace,
        env=environment(**release.variables),
        text=True,
        capture_output=True,
    )
    assert done.returncode
    assert "Running stage 'pretrain" not in done.stdout
    if "stage.sh code" in (workspace / "dvc.yaml").read_text():  # which checks the file's stamp
        assert "pcam was upgraded, so run pcam init" in done.stderr
        assert "Traceback" not in done.stderr
    assert ((workspace / "reports/results.csv").read_text(), weights_in(workspace)) == before


def test_run_goes_on_in_its_workspace_with_the_history_whole(release, workspace):
    own_stage = "  mine:\n    cmd: cp reports/results.csv mine.csv # my note\n"
    own_stage += "    deps: [reports/results.csv]\n    outs: [mine.csv]\n"
    dag = workspace / "dvc.yaml"
    dag.write_text(dag.read_text().replace("\nstages:\n", f"\nstages:\n{own_stage}"))
    before, results = history(workspace), read_rows(workspace / "reports/results.csv")
    settings = (workspace / "params.yaml").read_text()
    (note := workspace / "out/models/a/b/pcam/0/note.txt").write_text("Shipped in May.")
    predicted = predictions_of(workspace)
    call(release.python, *PCAM, "init", "work", cwd=release.home, **release.variables)
    interrupt_adapting(workspace, **release.variables)
    assert predictions_of(workspace) == predicted
    call(release.python, *PCAM, "run", "work", cwd=release.home, **release.variables)
    assert note.read_text() == "Shipped in May."
    after = history(workspace)
    assert len(after) > len(before) == 3
    assert {run: after.get(run) for run in before} == before
    assert (workspace / "params.yaml").read_text() == settings
    assert "# my note" in dag.read_text()
    for row, old in zip(read_rows(workspace / "mine.csv"), results, strict=True):
        assert row.items() >= old.items()
