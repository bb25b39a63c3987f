"""The deployment in prefect.yaml, on a real server with a real worker."""

import socket
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import pytest

from pipeline.presets import preset_text
from pipeline.workspace import set_up
from tests.workspaces import call, environment, wait_for

PREFECT = [sys.executable, "-m", "prefect", "--no-prompt"]


def answers(url):
    try:
        return build_opener(ProxyHandler({})).open(url, timeout=5).status == 200
    except OSError:
        return False


@pytest.fixture
def server(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    variables = {"PREFECT_HOME": str(tmp_path), "PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    command = [*PREFECT, "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui"]
    with subprocess.Popen([*command, "--no-services"], env=environment(**variables)) as process:
        try:
            wait_for(lambda: answers(f"{variables['PREFECT_API_URL']}/health"))
            yield variables
        finally:
            process.terminate()


def test_the_deployment_runs_the_chosen_stages(server, tmp_path):
    workspace = tmp_path / "my work"
    set_up(workspace, preset_text("digits"))
    for arguments in (
        ["work-pool", "create", "pcam", "--type", "process"],
        ["deploy", "--all"],
        ["deployment", "run", "pcam/pipeline", "--param", 'targets=["validate"]'],
    ):
        call(*PREFECT, *arguments, cwd=workspace, **server)
    output = call(
        *PREFECT, "worker", "start", "--pool", "pcam", "--run-once", cwd=tmp_path, **server
    )
    assert "Running stage 'validate'" in output
    assert "Finished in state Completed" in output
    assert sorted(path.name for path in (workspace / "out").iterdir()) == ["checks", "plan"]
