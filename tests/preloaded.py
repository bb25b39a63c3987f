"""A stand-in for the interpreter that starts stages from a process with torch already imported.

Importing takes longer than a toy stage does. DVC, the stages and their processes stay real: only
other projects' modules are loaded beforehand.
"""

import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

MODULES = ("timm", "sklearn.cluster", "sklearn.manifold", "pyarrow.parquet", "matplotlib.figure")


@contextmanager
def preloaded_python(folder):
    """The path to give as PCAM_PYTHON."""
    with tempfile.TemporaryDirectory() as short:  # a socket's path has little room
        address, path = f"{short}/socket", Path(folder, "python")
        path.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{__file__}" "{address}" "$@"\n')
        path.chmod(0o755)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            listener.listen()
            command = [sys.executable, "-P", __file__, str(listener.fileno())]
            variables = os.environ | {"OMP_NUM_THREADS": "1"}
            with subprocess.Popen(command, pass_fds=[listener.fileno()], env=variables) as server:
                try:
                    yield str(path)
                finally:
                    server.kill()


def serve(listener):
    for name in MODULES:
        import_module(name)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if child := os.fork():
                connection.send(bytes([bool(os.waitpid(child, 0)[1])]))
                os._exit(0)
            run(connection)
        connection.close()


def run(connection):
    _, streams, _, _ = socket.recv_fds(connection, 1, 2)
    folder, variables, (_, _, module, *sys.argv[1:]) = json.loads(connection.makefile().readline())
    for number, stream in enumerate(streams, start=1):
        os.dup2(stream, number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:0] = map(os.path.abspath, variables["PYTHONPATH"].split(":"))
    try:
        runpy.run_module(module, run_name="__main__")
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def ask(address, arguments):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"!"], [1, 2])
        connection.sendall(
            json.dumps([str(Path.cwd()), dict(os.environ), arguments]).encode() + b"\n"
        )
        return connection.recv(1) != b"\0"


if __name__ == "__main__":
    if sys.argv[1].isdecimal():
        serve(socket.socket(fileno=int(sys.argv[1])))
    sys.exit(ask(sys.argv[1], sys.argv[2:]))
