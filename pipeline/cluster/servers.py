"""`up` and `down`: a Prefect server, an MLflow server and the coordinator's worker."""

import logging
import os
import socket
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

from pcam.errors import UserError

from ..store import layout
from ..store.params import lookup
from . import processes
from .addresses import CONTROL_POOL, RECORD, ClusterRecord, Started, join_prefect, read_addresses
from .workers import PREFECT, worker_command

_HOST = "127.0.0.1"
_SECONDS_TO_START = 600

log = logging.getLogger(__name__)


def up(
    workspace: Path, params: Mapping[str, Any], ports: Mapping[str, int], dead_after: int
) -> ClusterRecord:
    """A server whose address the environment or the settings give is used, and not started."""
    before = _own_record(workspace)
    alive = [processes.find(each) for each in before.started.values()]
    if alive and all(alive):
        log.info("The cluster is up already. For other options, run `pcam cluster down` first.")
        return before
    down(workspace)
    started: dict[str, Started] = {}
    addresses: dict[str, str] = {}
    (workspace / layout.CLUSTER).mkdir(parents=True, exist_ok=True)

    def record() -> None:
        ClusterRecord(host=socket.gethostname(), started=started, **addresses).write(
            workspace / RECORD
        )

    def start(name: str, command: list[str], variables: Mapping[str, str]) -> None:
        path = workspace / layout.CLUSTER / f"{name}.log"
        started[name] = processes.start(command, path, {**variables, **os.environ})
        record()

    try:
        if "PREFECT_API_URL" not in os.environ:
            port = _free(ports["prefect"], "prefect")
            addresses["prefect"] = f"http://{_HOST}:{port}/api"
            command = [*PREFECT, "server", "start", "--host", _HOST, "--port", port]
            home = str(workspace / layout.CLUSTER / "prefect")
            start(
                "prefect", command, {"PREFECT_HOME": home, "PREFECT_API_URL": addresses["prefect"]}
            )
        if not (os.environ.get("MLFLOW_TRACKING_URI") or lookup(params, "tracking.uri")):
            port = _free(ports["mlflow"], "mlflow")
            addresses["mlflow"] = f"http://{_HOST}:{port}"
            start("mlflow", _mlflow_command(port), {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
        for name, server in started.items():
            _wait(f"{addresses[name]}/health", name, server)
        record()
        join_prefect(workspace)
        from .deployments import deploy  # Prefect reads its address when imported

        deploy(dead_after)
        start("coordinator", worker_command(CONTROL_POOL, "coordinator"), {})
    except BaseException:
        down(workspace)
        raise
    return read_addresses(workspace)


def down(workspace: Path) -> list[str]:
    """Returns the names of what it stopped."""
    found = {name: processes.find(each) for name, each in _own_record(workspace).started.items()}
    running = {name: process for name, process in reversed(found.items()) if process}
    for process in running.values():  # the coordinator first, while it can still report
        processes.end([process])
    (workspace / RECORD).unlink(missing_ok=True)
    return list(running)


def _own_record(workspace: Path) -> ClusterRecord:
    record = read_addresses(workspace)
    if record.host not in (None, socket.gethostname()):
        raise UserError(
            f"This cluster was started on {record.host}. Run `pcam cluster down` there, or "
            f"delete {RECORD} if that machine is gone."
        )
    return record


def _mlflow_command(port: str) -> list[str]:
    from ..tracking.tracker import artifact_folder, exclusive, own_store

    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", _HOST, "--port", port]
    command += ["--workers", "1", "--no-serve-artifacts"]
    command += ["--default-artifact-root", str(artifact_folder())]
    if "MLFLOW_BACKEND_STORE_URI" in os.environ:  # it may hold a password, so it is no argument
        return command
    with exclusive():
        return [*command, "--backend-store-uri", own_store()]


def _free(port: int, name: str) -> str:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((_HOST, port))
        except (OSError, OverflowError):
            raise UserError(
                f"Cannot use port {port}. Give another with --{name}-port, or 0 for any free one."
            ) from None
        return str(probe.getsockname()[1])


def _wait(url: str, name: str, started: Started) -> None:
    deadline = time.monotonic() + _SECONDS_TO_START
    while processes.find(started) and time.monotonic() < deadline:
        try:
            with build_opener(ProxyHandler({})).open(url, timeout=10):
                return
        except OSError:
            time.sleep(0.5)
    raise UserError(f"The {name} server did not start. {started.log} gives the reason.")
