"""Where a workspace's servers are, and which processes `up` started."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pcam.errors import UserError
from pcam.formats import read_json, write_json

from ..common import layout
from ..common.params import lookup

WORKER_POOL, CONTROL_POOL = "pcam", "pcam-control"
PIPELINE_DEPLOYMENT, STAGE_DEPLOYMENT = "pcam/pipeline", "pcam-stage/stage"
RECORD = layout.CLUSTER / "cluster.json"


def read_addresses(workspace: Path) -> dict[str, Any]:
    return read_json(workspace / RECORD) if (workspace / RECORD).exists() else {}


def write_addresses(workspace: Path, record: dict[str, Any]) -> None:
    draft = (workspace / RECORD).with_suffix(".draft")
    write_json(draft, record)
    draft.replace(workspace / RECORD)


def with_mlflow(workspace: Path, params: Mapping[str, Any]) -> dict[str, str]:
    """The environment, with the cluster's MLflow server unless the user has named another."""
    address = None if lookup(params, "tracking.uri") else read_addresses(workspace).get("mlflow")
    return ({"MLFLOW_TRACKING_URI": address} if address else {}) | dict(os.environ)


def join_prefect(workspace: Path) -> str:
    """Point this process and its children at the server. Call it before importing Prefect."""
    address = os.environ.get("PREFECT_API_URL") or read_addresses(workspace).get("prefect")
    if not address:
        raise UserError(
            "This workspace has no cluster. Run `pcam cluster up` here, or set PREFECT_API_URL."
        )
    os.environ["PREFECT_API_URL"] = address
    # A server on SQLite is now and then busy, and says so with these.
    os.environ.setdefault("PREFECT_CLIENT_RETRY_EXTRA_CODES", "500")
    os.environ.setdefault("PREFECT_WORKER_QUERY_SECONDS", "2")
    return address
