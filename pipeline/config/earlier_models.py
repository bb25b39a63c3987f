"""Keeping a workspace's models before new target labels replace them."""

import filecmp
import logging
import shutil
from itertools import count
from pathlib import Path

from ..store import layout

log = logging.getLogger(__name__)


def keep_earlier_models(workspace: Path) -> None:
    """Copies the models and their results into the next free `earlier/N`, unless one has them."""
    models, results = workspace / layout.MODELS, workspace / layout.RESULTS
    cards = [card.relative_to(models) for card in models.glob("*/*/*/*/model.json")]
    if not cards:
        return
    for folder in (workspace / layout.EARLIER / str(number) for number in count(1)):
        if not folder.exists():
            break
        # A card holds the hash of its weights.
        if len(filecmp.cmpfiles(models, folder / layout.MODELS, cards, False)[0]) == len(cards):
            return
    draft = folder.with_name("unfinished")
    shutil.rmtree(draft, ignore_errors=True)
    shutil.copytree(models, draft / layout.MODELS, copy_function=shutil.copyfile)
    if results.exists():
        shutil.copyfile(results, draft / results.name)
    draft.rename(folder)
    log.info("The models so far are kept in %s.", folder)
