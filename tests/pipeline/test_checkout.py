"""Caching, label blindness and resuming, in a copy of the checkout whose code the tests edit."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import pcam
from pipeline.config.editing import ParamsEditor
from pipeline.config.workspace import set_up
from tests.toy import write_domain
from tests.workspaces import (
    SMALL,
    alive,
    call,
    change,
    copy_sources,
    dvc,
    environment,
    examples,
    mlflow_runs,
    preloaded_python,
    read_rows,
    stages_run,
    wait_for,
    weights_in,
)

pytestmark = pytest.mark.xdist_group("checkout")

TRAINING = ("pretrain", "extract", "pair", "adapt")
FFTAT, PCAM = "adapt@task0-fftat-0", "adapt@task0-pcam-0"


def training_run(output):
    return {stage for stage in stages_run(output) if stage.partition("@")[0] in TRAINING}


@contextmanager
def running(workspace, *arguments):
    command = [sys.executable, "-P", "-m", "dvc", "repro", *arguments]
    with subprocess.Popen(
        command, cwd=workspace, env=environment(PCAM_PYTHON=sys.executable, OMP_NUM_THREADS="1")
    ) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = copy_sources(tmp_path_factory.mktemp("checkout") / "pcam")
    for name, seed in (("a", 0), ("b", 1)):
        write_domain(folder / "data" / name, seed)
    editor = ParamsEditor((folder / "params.yaml").read_text(), folder)
    editor.choose_task(folder / "data/a", folder / "data/b")
    editor.choose_methods("pcam,fftat")
    set_up(folder, editor.text)
    change(folder, *SMALL)
    python = preloaded_python()
    (folder / ".pcam/python").write_text(python)
    dvc(folder, "repro")
    return folder


def test_permuted_target_labels_change_no_weight(workspace):
    before, results = weights_in(workspace), read_rows(workspace / "reports/results.csv")
    target = workspace / "data/b"
    for old, new in (("red", "aside"), ("blue", "red"), ("aside", "blue")):
        (target / old).rename(target / new)
    # Forced, since the cache alone would keep the weights the same.
    output = dvc(workspace, "repro", "--force-downstream", "report")
    assert {"pretrain@a-0", PCAM, FFTAT} <= training_run(output)
    assert weights_in(workspace) == before
    after = read_rows(workspace / "reports/results.csv")
    assert [row["recommended"] for row in after] == [row["recommended"] for row in results]
    assert (results[0]["accuracy"], after[0]["accuracy"]) == ("100.00", "33.33")


def test_the_machine_and_the_tracking_address_are_no_cache_key(workspace):
    change(workspace, "runtime={device: cpu, workers: 1}", "tracking.uri=sqlite:///other.db")
    assert stages_run(dvc(workspace, "repro", "report")) == {"validate"}
    change(workspace, "runtime={}", "tracking.uri=null")


def test_editing_fftat_or_what_it_extends_reruns_fftat_alone(workspace):
    with (workspace / "pcam/methods/tvt.py").open("a") as file:
        file.write("# edited\n")
    assert training_run(dvc(workspace, "repro", "adapt")) == {FFTAT}
    change(workspace, "method.fftat.patch_weight=0.2")
    assert training_run(dvc(workspace, "repro", "adapt")) == {FFTAT}


def test_adding_a_method_or_editing_the_report_trains_nothing(workspace):
    dvc(workspace, "repro", "report")
    (workspace / "pcam/methods/entropy.py").write_text(
        examples("extending.md")[0] + "METHOD = Entropy"
    )
    with (workspace / "pipeline/reporting/summary.py").open("a") as file:
        file.write("# edited\n")
    assert stages_run(dvc(workspace, "repro", "report")) == {"code", "validate", "report"}


def test_a_killed_run_shows_live_curves_and_resumes_to_the_same_weights(workspace):
    change(workspace, "method.fftat.training.steps=150")
    dvc(workspace, "repro", FFTAT)
    whole = weights_in(workspace)["fftat"]

    def live_run():
        unfinished = [run for run in mlflow_runs(workspace)[1] if run.info.status == "RUNNING"]
        return next((run for run in unfinished if "loss/patch" in run.data.metrics), None)

    change(workspace, "runtime.checkpoint_seconds=0.2", "tracking.live=true")
    with running(workspace, "--force", "--single-item", FFTAT) as process:
        wait_for(lambda: list(workspace.glob(".pcam/checkpoints/*/previous.pt")))
        (stage,) = process.children()
        stage.suspend()  # in mid-training, however fast this machine is
        try:
            live, family = wait_for(live_run), process.children(recursive=True)
        finally:
            os.kill(stage.pid, signal.SIGKILL)
    wait_for(lambda: not any(map(alive, family)))

    output = dvc(workspace, "repro", "--force", "--single-item", FFTAT)
    assert "Resuming from the checkpoint" in output
    assert weights_in(workspace)["fftat"] == whole
    assert not list(workspace.glob(".pcam/checkpoints/*/*"))
    dvc(workspace, "repro")
    client, runs = mlflow_runs(workspace)
    assert {run.info.status for run in runs} == {"FINISHED"}
    steps = [metric.step for metric in client.get_metric_history(live.info.run_id, "loss/patch")]
    assert sorted(steps) == list(range(1, 151))


@pytest.fixture(scope="module")
def runs_before_two_processes(workspace):
    """Publishes all, then trains pcam again on two processes, which round differently."""
    write_domain(workspace / "data/c", 2)
    change(workspace, "held_out.b=data/c", "runtime={scan_batch_size: 5}", "tracking.live=false")
    dvc(workspace, "repro")
    before, weights = {run.info.run_id for run in mlflow_runs(workspace)[1]}, weights_in(workspace)
    change(workspace, "runtime.processes=2")
    dvc(workspace, "repro", "--force", "--single-item", PCAM, PCAM_PYTHON=sys.executable)
    change(workspace, "runtime.processes=1")
    dvc(workspace, "repro")
    assert weights_in(workspace)["pcam"] != weights["pcam"]
    return before


def test_a_stage_on_two_processes_counts_each_image_once(workspace, runs_before_two_processes):
    model = pcam.load(workspace / "out/models/a/b/pcam/0")
    scores = json.loads((workspace / "out/evaluations/a/b/pcam/0/evaluation.json").read_text())
    for split, domain in (("target", "b"), ("held_out", "c")):
        paths = list(workspace.glob(f"data/{domain}/*/*"))
        right = sum(each.label == Path(each.path).parent.name for each in model.predict(paths))
        assert (scores[split]["images"], scores[split]["accuracy"]) == (18, 100 * right / 18)


def test_other_weights_from_the_same_settings_get_their_own_mlflow_run(
    workspace, runs_before_two_processes
):
    client, runs = mlflow_runs(workspace)
    (new,) = (run for run in runs if run.info.run_id not in runs_before_two_processes)
    (stored,) = Path(client.download_artifacts(new.info.run_id, "model")).rglob("*.safetensors")
    assert stored.read_bytes() == weights_in(workspace)["pcam"]
    assert "0 of them just sent" in dvc(workspace, "repro", "--force", "--single-item", "publish")


def test_corrupted_pseudo_labels_draw_a_warning_in_the_terminal_the_report_and_mlflow(workspace):
    corrupted = "pseudo_labels: {label_noise: 1.0}, pseudo_label_weight: 10.0"
    settings = f"{{base: fftat, {corrupted}, training: {{steps: 30, lr: 0.01, rounds: 1}}}}"
    change(workspace, "methods=[source_only, noisy]", f"method.noisy={settings}")
    output = dvc(workspace, "repro")
    (run,) = (run for run in mlflow_runs(workspace)[1] if run.data.tags["method"] == "noisy")
    assert run.data.tags["recommended"] == "false"
    for text in (output, (workspace / "reports/index.html").read_text(), run.data.tags["warnings"]):
        assert "probably hurt" in text


def test_a_template_edited_during_a_stage_fails_it(workspace):
    program = (
        "from pipeline.store.stage import Stage; from pipeline.store.code import CodeHash; "
        "stage = Stage(); stage.code(CodeHash.of(['pipeline.stages.report']).files); "
        "open('pipeline/reporting/markup/style.css', 'a').write(' '); stage.verify()"
    )
    assert "style.css changed" in call(sys.executable, "-c", program, cwd=workspace, status=1)
