"""DVC's own files, after its writes have failed half-way."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest
from dvc.repo import Repo

from pipeline.cluster.clone import Clone
from pipeline.cluster.snapshot import Snapshot
from pipeline.process.dvc_state import mend_torn_files
from tests.workspaces import call, dvc, stages_logged, toy_workspace

REPRODUCE = [sys.executable, "-P", "-m", "pcam_pipeline.process.reproducing"]


@pytest.fixture
def workspace(tmp_path):
    """While the file `full` is there, the second stage leaves DVC 12 bytes for each file."""
    folder = toy_workspace(tmp_path / "work", "ab")
    limit = "import os, resource as r; r.prlimit(os.getppid(), r.RLIMIT_FSIZE, (12, 12))"
    fill = f"test ! -e full || exec {shlex.join([sys.executable, '-IS', '-c', limit])}"
    stages = {
        "first": {"cmd": "echo a > a", "deps": ["data/a"], "params": ["seeds"], "outs": ["a"]},
        "second": {"cmd": ["cp a b", fill], "deps": ["a"], "outs": ["b"]},
    }
    (folder / "dvc.yaml").write_text(json.dumps({"stages": stages}))
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="It limits another process's files.")
def test_a_run_resumes_once_the_disk_is_freed(workspace):
    (workspace / "full").touch()
    assert "Running it again resumes" in call(*REPRODUCE, cwd=workspace, status=1)
    (workspace / "full").unlink()
    assert "Unable to read RWLock-file" in dvc(workspace, "status", status=1)
    call(*REPRODUCE, cwd=workspace)
    assert stages_logged(workspace) == {"second"}
    assert (workspace / "b").read_text() == "a\n"


def test_a_disk_that_is_still_full_is_named(workspace, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    apart = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f"mount -t tmpfs -o size=2m none {shlex.quote(str(disk))}"
    if not shutil.which("unshare") or subprocess.run([*apart, mount]).returncode:
        pytest.skip("A small disk needs a mount namespace.")
    fill = f"cp -a . {shlex.quote(str(disk))} && cd {shlex.quote(str(disk))} && cat /dev/zero > x"
    script = f"{mount} && {fill}; {shlex.join(REPRODUCE)}"
    output = call(*apart, script, cwd=workspace, status=2)
    assert output.endswith(f"Error: The disk of {disk} is full. Free some space, and run again.\n")


def test_dvc_reads_its_record_wherever_it_was_cut(workspace):
    dvc(workspace, "repro")
    record = workspace / "dvc.lock"
    whole = record.read_bytes()
    ends = [at + 1 for at, byte in enumerate(whole) if byte in b":\n"]
    for end in [0, *ends]:
        record.write_bytes(whole[:end])
        mend_torn_files(workspace)
        with Repo(str(workspace)) as repo:
            assert len(repo.index.stages) == 2
    assert record.read_bytes() == whole
    record.write_bytes(whole[:-5])
    call(*REPRODUCE, cwd=workspace)
    assert stages_logged(workspace) == set()
    assert record.read_bytes() == whole


def test_the_coordinator_resumes_too(workspace, tmp_path):
    (tmp_path / "clone/.dvc/tmp").mkdir(parents=True)
    (tmp_path / "clone/.dvc/tmp/rwlock").touch()
    (workspace / "dvc.lock").write_text("schema: '2.0'\nstages:\n  fir")
    with (
        Snapshot.take(workspace) as snapshot,
        Clone.open(snapshot, tmp_path / "clone", None) as clone,
    ):
        assert not clone.restore("first")
