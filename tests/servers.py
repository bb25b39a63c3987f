"""MLflow's real servers on loopback, and an environment with only what a logged model asks for."""

import os
import signal
import socket
import subprocess
import venv
from contextlib import contextmanager, suppress
from importlib.metadata import distribution

import httpx
from packaging.requirements import Requirement

from tests.workspaces import call, environment, wait_for


def bare_environment(logged_model, folder):
    """As `pip install -r requirements.txt` would make it, but of links. Returns its Python."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    lines = (logged_model / "requirements.txt").read_text().splitlines()
    waiting, seen = [Requirement(line) for line in lines], set()
    assert all(distribution(each.name).version in each.specifier for each in waiting)
    while waiting:
        wanted = waiting.pop()
        if (key := (wanted.name, frozenset(wanted.extras))) in seen:
            continue
        seen.add(key)
        found = distribution(wanted.name)
        for name in {
            line.split(",")[0].split("/")[0] for line in found.read_text("RECORD").split()
        }:
            if not (packages / name).exists():
                (packages / name).symlink_to(found.locate_file(name))
        for needed in map(Requirement, found.requires or ()):
            extras = ({"extra": extra} for extra in ("", *wanted.extras))
            if not needed.marker or any(map(needed.marker.evaluate, extras)):
                waiting.append(needed)
    python, uvicorn = folder / "bin/python", folder / "bin/uvicorn"
    uvicorn.write_text(f'#!/bin/sh\nexec "{python}" -P -m uvicorn "$@"\n')
    uvicorn.chmod(0o755)
    assert "No module named 'pcam'" in call(python, "-c", "import pcam", cwd=folder, status=1)
    return python


@contextmanager
def serving(python, model, folder, **variables):
    """`mlflow models serve`. Gives a function that posts a request."""
    command = [python, "-P", "-m", "mlflow", "models", "serve", "-m", model, "--env-manager=local"]
    path = f"{python.parent}:{os.defpath}"
    with listening(command, folder, PATH=path, **variables) as address:
        yield lambda body: httpx.post(
            f"{address}/invocations", json=body, timeout=300, trust_env=False
        )


@contextmanager
def listening(command, folder, host="127.0.0.1", **variables):
    """Gives the server's address, once it answers."""
    with socket.socket() as probe:
        probe.bind((host, 0))
        port = probe.getsockname()[1]
    address = f"http://{host}:{port}"
    with subprocess.Popen(
        [*command, f"--host={host}", f"--port={port}"],
        cwd=folder,
        env=environment(**variables),
        start_new_session=True,
    ) as server:

        def answers():
            assert server.poll() is None
            with suppress(httpx.TransportError):
                return httpx.get(f"{address}/health", trust_env=False).is_success

        try:
            wait_for(answers)
            yield address
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
