"""The cluster's parts that need no server: real DVC, and real stages."""

import json
import os
import signal
import socket
import sys

import psutil
import pytest

from pcam.errors import UserError
from pipeline.cluster import processes, servers
from pipeline.cluster.addresses import RECORD, ClusterRecord
from pipeline.cluster.clone import Clone, check_out
from pipeline.cluster.scheduling import schedule
from pipeline.cluster.snapshot import Snapshot
from pipeline.cluster.workers import gpu_slots
from tests.workspaces import alive, change, dvc, toy_workspace, wait_for


@pytest.fixture
def workspace(tmp_path):
    return toy_workspace(tmp_path / "work", "ab")


def test_only_stages_that_run_a_model_need_a_gpu(workspace, tmp_path):
    def on_gpus():
        with (
            Snapshot.take(workspace) as snapshot,
            Clone.open(snapshot, tmp_path / "c", None) as clone,
        ):
            return {job.title for job in map(clone.job, clone.dag([])) if job.needs_gpu}

    change(workspace, "methods=[source_only, tvt]")
    training = {"reference a", "reference b", "pretrain a, seed 0", "extract a to b, seed 0"}
    assert on_gpus() == training | {"adapt tvt, a to b, seed 0"}
    change(workspace, "held_out.b=data/a")
    assert "evaluate source_only, a to b, seed 0" in on_gpus()


def test_a_snapshot_keeps_code_and_settings_and_links_the_images(workspace, tmp_path):
    before = (workspace / "params.yaml").read_text()
    with Snapshot.take(workspace) as snapshot:
        change(workspace, "seeds=[5]")
        snapshot.place(tmp_path / "clone")
        assert not snapshot.is_current
    assert (tmp_path / "clone/params.yaml").read_text() == before
    assert (
        (tmp_path / "clone/.pcam/code/pcam/model.py").resolve().is_relative_to(tmp_path / "clone")
    )
    assert (tmp_path / "clone/data/a").resolve() == workspace / "data/a"
    for name in (snapshot.name, "..", "$(touch x)"):
        with pytest.raises(UserError, match="no snapshot"):
            Snapshot.find(workspace, name)


def test_a_worker_refuses_to_train_what_is_missing_upstream(workspace, tmp_path):
    with (
        Snapshot.take(workspace) as snapshot,
        Clone.open(snapshot, tmp_path / "clone", None) as clone,
        pytest.raises(UserError, match="whose outputs are not in the cache"),
    ):
        clone.fetch_inputs("pretrain@a-0")


def test_old_outputs_never_stand_for_new_inputs(workspace, tmp_path):
    """A worker reports success and delivers nothing, after the input has changed."""
    stage = {"cmd": "cp data/in copy", "deps": ["data/in"], "outs": ["copy"], "meta": {"gpu": True}}
    (workspace / "dvc.yaml").write_text(json.dumps({"stages": {"copy": stage}}))
    (workspace / "data/in").write_text("old")
    dvc(workspace, "repro")
    (workspace / "copy").unlink()
    for text, expected in (("old", (["copy"], 0)), ("newer", ([], 1))):
        (workspace / "data/in").write_text(text)
        with (
            Snapshot.take(workspace) as snapshot,
            Clone.open(snapshot, tmp_path / "c", None) as clone,
        ):
            outcome = schedule(clone, [], lambda _, ended: ended(None), 2, print)
        assert (outcome.cached + outcome.ran, len(outcome.failed)) == expected


def test_gpus_are_grouped_for_torchrun():
    slots = gpu_slots(["4", "5", "6", "7", "8"], 2)
    assert [each["CUDA_VISIBLE_DEVICES"] for each in slots.values()] == ["4,5", "6,7"]
    with pytest.raises(UserError, match="takes 2 GPUs"):
        gpu_slots(["0"], 2)


def test_down_spares_a_process_that_only_has_the_same_id(workspace):
    command = [sys.executable, "-c", "import time; time.sleep(100)"]
    started = processes.start(command, workspace / "log", os.environ)
    for born, stopped in ((started.born - 5, []), (started.born, ["prefect"])):
        named = {"prefect": started.model_copy(update={"born": born})}
        ClusterRecord(host=socket.gethostname(), started=named).write(workspace / RECORD)
        assert servers.down(workspace) == stopped
        assert psutil.pid_exists(started.pid) == (not stopped)


def test_what_up_starts_heeds_interrupts_though_up_ignores_them(tmp_path):
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        started = processes.start(["sleep", "100"], tmp_path / "log", os.environ)
    finally:
        signal.signal(signal.SIGINT, before)
    process = processes.find(started)
    process.send_signal(signal.SIGINT)
    wait_for(lambda: not alive(process), seconds=30)
    assert processes.find(started) is None


def test_up_does_not_adopt_a_port_that_is_taken(workspace, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as other:
        ports = {"prefect": other.getsockname()[1], "mlflow": 0}
        with pytest.raises(UserError, match="Give another with --prefect-port"):
            servers.up(workspace, {}, ports, 90)


def test_inputs_and_results_travel_through_a_remote(workspace, tmp_path):
    stages = {
        "first": {"cmd": "echo a > first", "deps": ["params.yaml"], "outs": ["first"]},
        "second": {"cmd": "cat first first > second", "deps": ["first"], "outs": ["second"]},
    }
    stages["second"]["meta"] = {"gpu": True}
    (workspace / "dvc.yaml").write_text(json.dumps({"stages": stages}))
    dvc(workspace, "remote", "add", "store", "../remote")

    def start(job, ended):
        if job.needs_gpu:
            with Clone.open(snapshot, tmp_path / "worker", "store", own_cache=True) as worker:
                worker.fetch_inputs(job.name)
                assert not worker.restore(job.name, from_remote=True)
                job.run(worker.folder, os.environ, print)
                worker.commit(job.name)
                worker.send_result(job.name)
        else:
            job.run(clone.folder, os.environ, print)
        ended(None)

    with (
        Snapshot.take(workspace) as snapshot,
        Clone.open(snapshot, tmp_path / "c", "store") as clone,
    ):
        assert schedule(clone, [], start, 1, print).ran == ["first", "second"]
        check_out(workspace, {name: clone.entry(name) for name in stages})
    assert (workspace / "second").read_text() == "a\na\n"
    assert "up to date" in dvc(workspace, "status")
