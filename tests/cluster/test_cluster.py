"""Real servers, two workers and real training, with one worker killed in mid-adaptation.

PREFECT_SERVER_DATABASE_CONNECTION_URL and MLFLOW_BACKEND_STORE_URI move it to PostgreSQL.
"""

import json
import select
import shutil
import socket
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

from pipeline.cluster import processes
from tests.cluster_driver import kill, running_cluster
from tests.workspaces import (
    alive,
    call,
    change,
    dvc,
    preloaded_python,
    read_rows,
    stages_run,
    toy_workspace,
    wait_for,
)

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("cluster")]

SETTINGS = [
    "tasks=[{source: a, target: b}, {source: a, target: c}]",
    "methods=[source_only, pcam, fftat]",
    "method.fftat.training.steps=120",
    "runtime.checkpoint_seconds=0.5",
    "tracking.live=true",
]


def kill_a_worker_in_mid_adaptation(workspace, machine, submission):
    def training():
        assert alive(submission[0]), submission[1].read_text()
        for log in workspace.glob(".pcam/checkpoints/*/curves.jsonl"):
            try:
                source, target, method, _ = json.loads(log.read_text().split("\n")[0])["runs"][0]
                if method != "fftat" or not log.with_name("previous.pt").exists():
                    continue
                for worker in machine.children():
                    for child in worker.children(recursive=True):
                        if {"adapt", target, method} <= set(child.cmdline()):
                            return worker, f"adapt fftat, {source} to {target}, seed 0"
            except (OSError, ValueError, psutil.Error):  # it has just begun or ended
                continue
        return None

    worker, title = wait_for(training, seconds=1500)
    kill(worker)
    return title


@pytest.fixture(scope="module")
def proxy():
    """It answers nobody, as a site's proxy cannot reach this machine's loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture(scope="module")
def lab(tmp_path_factory, proxy):
    address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
    proxied = {"http_proxy": address, "HTTP_PROXY": address, "no_proxy": "", "NO_PROXY": ""}
    home = tmp_path_factory.mktemp("lab")
    workspace = toy_workspace(home / "my work", "abc", *SETTINGS)
    serial = shutil.copytree(workspace, home / "serial", symlinks=True)
    with running_cluster(workspace, OMP_NUM_THREADS="1", **proxied) as cluster:
        machine, _ = cluster.background("worker", "--cpu", "2")
        submission = cluster.background("submit")
        killed = kill_a_worker_in_mid_adaptation(workspace, machine, submission)
        # Running stages must not see this.
        original = (workspace / "params.yaml").read_text()
        change(workspace, "adapt.lr=0.5", "method.fftat.training.steps=7")
        change(serial, "tracking.live=false")
        python = preloaded_python()
        with ThreadPoolExecutor() as beside:
            repro = beside.submit(dvc, serial, "repro", "report", PCAM_PYTHON=python)
            wait_for(lambda: submission[1].read_text().count("Finished adapt") == 6, seconds=900)
            (workspace / "params.yaml").write_text(original)
            repro.result()
        assert submission[0].wait(900) == 0, submission[1].read_text()
        output, runs = submission[1].read_text(), cluster.stage_runs()
        yield SimpleNamespace(**locals())


def test_the_killed_stage_resumes_from_its_checkpoint(lab):
    crashed, resumed = (run for run in lab.runs if run["name"] == lab.killed)
    assert (crashed["state_type"], resumed["state_type"]) == ("CRASHED", "COMPLETED")
    assert "no sign of life" in crashed["state"]["message"]
    assert "Resuming from the checkpoint at step" in lab.cluster.log_of(resumed)


def without_timings(path):
    if path.name != "results.csv":
        return path.read_bytes()
    return pd.read_csv(path, dtype=str).drop(columns="milliseconds").to_csv()


def test_results_equal_a_serial_run(lab):
    for pattern, count in (("out/models/*/*/*/*/model.safetensors", 6), ("reports/*s.csv", 2)):
        ours, theirs = (
            {path.relative_to(folder): without_timings(path) for path in folder.glob(pattern)}
            for folder in (lab.workspace, lab.serial)
        )
        assert len(ours) >= count
        assert ours == theirs


def test_no_finished_stage_ran_twice_and_only_those_with_a_model_held_a_worker(lab):
    started = Counter(line for line in lab.output.splitlines() if line.startswith("Starting"))
    assert [line for line, count in started.items() if count > 1] == [
        f"Starting {lab.killed} on a worker."
    ]
    finished = [run["name"] for run in lab.runs if run["state_type"] == "COMPLETED"]
    assert len(set(finished)) == len(finished)
    kinds = Counter(name.split()[0] for name in finished)
    assert kinds == {"reference": 3, "pretrain": 1, "extract": 2, "adapt": 4}


def test_both_workers_trained_at_once(lab):
    spans = sorted((run["start_time"], run["end_time"]) for run in lab.runs[:4])
    assert any(later[0] < earlier[1] for earlier, later in pairwise(spans))


def test_mlflow_has_each_run_once_without_doubled_points(lab):
    import mlflow

    client = mlflow.MlflowClient(lab.cluster.addresses.mlflow)
    runs = client.search_runs([client.get_experiment_by_name("pcam").experiment_id])
    assert sorted(
        (r.data.params["target"], r.data.params["method"], r.info.status) for r in runs
    ) == [
        (target, method, "FINISHED")
        for target in "bc"
        for method in ("fftat", "pcam", "source_only")
    ]
    for run in (run for run in runs if run.data.params["method"] == "fftat"):
        points = client.get_metric_history(run.info.run_id, "loss/patch")
        assert sorted(point.step for point in points) == list(range(1, 121))
        assert "model" in [each.path for each in client.list_artifacts(run.info.run_id)]


def test_publish_goes_to_the_clusters_server(lab):
    program = Path(sys.executable).with_name("pcam")
    output = call(program, "publish", cwd=lab.workspace, **lab.proxied)
    assert f"0 of them just sent, at {lab.cluster.addresses.mlflow}." in output


def test_the_results_table_is_an_artifact(lab):
    (artifact,) = lab.cluster.ask("artifacts/filter")
    assert json.loads(artifact["data"]) == read_rows(lab.workspace / "reports/results.csv")
    deployments = {each["name"]: each for each in lab.cluster.ask("deployments/filter")}
    assert [each["active"] for each in deployments["pipeline"]["schedules"]] == [False]


def test_a_plain_repro_then_runs_nothing(lab):
    assert stages_run(dvc(lab.workspace, "repro")) == set()


def test_a_target_is_a_name_and_never_code(lab):
    output = lab.cluster.command("submit", "validate; touch pwned", status=1)
    assert "dvc.yaml has no stage 'validate; touch pwned'" in output
    assert not list(lab.home.rglob("pwned"))


def test_through_a_remote_a_failed_stage_stops_only_what_needs_it(lab):
    dvc(lab.workspace, "remote", "add", "store", lab.home / "remote")
    change(
        lab.workspace,
        "tasks=[{source: a, target: b}]",
        "method.pcam.training.lr=1.0e+30",
        "method.fftat.training.steps=4",
        "tracking.live=false",
    )
    output = lab.cluster.command("submit", "evaluate", "--remote=store", "--retries=1", status=1)
    assert output.count("Starting adapt pcam") == 2
    assert "loss stopped being finite" in output
    assert "Finished evaluate fftat" in output
    assert "evaluate pcam" not in output
    assert "Starting pretrain" not in output
    assert list(lab.home.glob("remote/runs/*"))
    assert stages_run(dvc(lab.workspace, "repro", "evaluate@task0-fftat-0")) == set()


def test_nothing_went_to_the_proxy(lab):
    assert select.select([lab.proxy], [], [], 0)[0] == []


def test_up_brings_back_a_dead_server_and_leaves_the_rest(lab):
    before, runs = lab.cluster.addresses, len(lab.cluster.stage_runs())
    server = processes.find(before.started["prefect"])
    server.kill()
    wait_for(lambda: not alive(server))
    assert "Starting the prefect server again" in lab.cluster.command("up")
    after = lab.cluster.addresses
    assert [name for name, each in after.started.items() if each != before.started[name]] == [
        "prefect"
    ]
    assert (after.prefect, len(lab.cluster.stage_runs())) == (before.prefect, runs)


def test_down_stops_what_up_started_and_leaves_the_workers(lab):
    started = [processes.find(each) for each in lab.cluster.addresses.started.values()]
    family = [member for each in started for member in (each, *each.children(recursive=True))]
    assert "up already" in lab.cluster.command("up")
    assert lab.cluster.command("down") == "Stopped: coordinator, mlflow, prefect.\n"
    assert not any(map(alive, family))
    workers = lab.machine.children(recursive=True)
    assert any(map(alive, workers))
    lab.machine.kill()
    wait_for(lambda: not any(map(alive, workers)))
