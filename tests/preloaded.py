"""A stand-in for the interpreter that starts programs from a process with torch already imported.

Importing takes longer than a toy stage does. DVC, the stages and their processes stay real: only
other projects' modules are loaded beforehand.
"""

import json
import os
import socket
import sys

MODULES = (
    *("timm", "faiss", "safetensors.torch", "sklearn.cluster", "sklearn.manifold"),
    *("pyarrow.parquet", "ruamel.yaml", "filelock", "jinja2", "pydantic.main"),
    *("matplotlib.figure", "matplotlib.backends.backend_svg"),
    *(f"transformers.models.auto.{each}_auto" for each in ("modeling", "processing")),
    "transformers.modeling_utils",
    *("mlflow.pyfunc", "mlflow.store.tracking.sqlalchemy_store"),
    *("dvc.cli", "dvc.cli.parser", "dvc.repo.reproduce", "dvc.repo.index", "dvc.scm", "networkx"),
)


def serve(listener):
    import gc
    import signal
    from importlib import import_module

    for name in MODULES:
        import_module(name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if child := os.fork():
                status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
                connection.send(bytes([status % 256]))
                os._exit(0)
            os._exit(run(connection))
        connection.close()


def run(connection):
    import runpy
    import traceback

    _, streams, _, _ = socket.recv_fds(connection, 1, 2)
    folder, variables, (_, _, module, *sys.argv[1:]) = json.loads(connection.makefile().readline())
    for number, stream in enumerate(streams, start=1):
        os.dup2(stream, number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:0] = map(os.path.abspath, filter(None, variables.get("PYTHONPATH", "").split(":")))
    try:
        runpy.run_module(module, run_name="__main__")
    except SystemExit as stop:
        return stop.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def ask(address, arguments):
    """This runs for every stage, which is why the imports above lie where they do."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"!"], [1, 2])
        request = [os.getcwd(), dict(os.environ), arguments]  # noqa: PTH109
        connection.sendall(json.dumps(request).encode() + b"\n")
        return (connection.recv(1) or b"\1")[0]


if __name__ == "__main__":
    if sys.argv[1].isdecimal():
        serve(socket.socket(fileno=int(sys.argv[1])))
    sys.exit(ask(sys.argv[1], sys.argv[2:]))
