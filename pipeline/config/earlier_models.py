"""Keeping a workspace's models before a run replaces them."""

import logging
from itertools import count
from pathlib import Path

from ..store import layout
from ..store.last_good import copy_models, has_the_models, whole_models

log = logging.getLogger(__name__)


def keep_earlier_models(workspace: Path) -> Path | None:
    """Copies the models and their results into the next free `earlier/N`, unless one has them.

    Returns that folder within the workspace, or None where there are no models.
    """
    if not whole_models(workspace):
        return None
    for folder in (workspace / layout.EARLIER / str(number) for number in count(1)):
        if not folder.exists():
            copy_models(workspace, folder, Path(layout.RESULTS.name))
            log.info("The models so far are kept in %s.", folder)
            break
        if has_the_models(folder, workspace):
            break
    return folder.relative_to(workspace)
