"""`submit`: starting a run of the pipeline, and showing what it does."""

import logging
import time
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import State
from prefect.client.schemas.filters import LogFilter
from prefect.exceptions import ObjectNotFound

from pcam.errors import UserError

from .addresses import PIPELINE_DEPLOYMENT, WORKER_POOL
from .deployments import connection

_PAGE = 200

log = logging.getLogger(__name__)


def submit(address: str, parameters: dict[str, Any], follow: bool) -> State | None:
    """The run's last state, if it is followed."""
    with connection() as client:
        try:
            deployment = client.read_deployment_by_name(PIPELINE_DEPLOYMENT)
        except ObjectNotFound:
            raise UserError("The server has no pcam deployment. Run `pcam cluster up`.") from None
        run = client.create_flow_run_from_deployment(deployment.id, parameters=parameters)
        log.info("Submitted %s/runs/flow-run/%s", address.removesuffix("/api"), run.id)
        if not any(w.status == "ONLINE" for w in client.read_workers_for_work_pool(WORKER_POOL)):
            log.warning("No worker is online yet. Training waits for `pcam cluster worker`.")
        if not follow:
            return None
        try:
            return _follow(client, run.id)
        except KeyboardInterrupt:
            log.info("The run goes on. Cancel it in Prefect's UI, if you wish.")
            raise


def _follow(client: SyncPrefectClient, run: UUID) -> State:
    """Shows the coordinator's own lines. Each stage's are in the UI."""
    chosen = LogFilter.model_validate(
        {"flow_run_id": {"any_": [run]}, "task_run_id": {"is_null_": True}}
    )
    shown = 0
    while True:
        state = client.read_flow_run(run).state
        time.sleep(2)  # after the state, as the last lines come later than it
        while lines := client.read_logs(chosen, limit=_PAGE, offset=shown):
            shown += len(lines)
            for line in lines:
                if line.name == "prefect.flow_runs" and " in state " not in line.message:
                    log.log(min(line.level, logging.WARNING), "%s", line.message)
        if state is not None and state.is_final():
            return state
