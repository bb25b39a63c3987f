"""Sends the results to MLflow. If it is down, the pipeline still succeeds."""

import logging

from pcam.errors import UserError

from ..store.stage import Stage
from ..tracking.publishing import publish

log = logging.getLogger(__name__)


def run(stage: Stage) -> None:
    try:
        log.info("%s", publish(stage.params))
    except UserError as error:
        log.warning("%s", error)
