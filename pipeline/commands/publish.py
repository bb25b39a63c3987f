"""`pcam publish`."""

import os
from pathlib import Path

from ..cluster.addresses import with_mlflow
from ..store.params import read_params


def run() -> None:
    params = read_params()
    os.environ.update(with_mlflow(Path.cwd(), params))
    from ..tracking.publishing import publish  # after the quick check for a workspace

    print(publish(params))
