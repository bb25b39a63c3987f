"""A workspace's last finished models, which stand in while DVC has removed the present ones."""

import filecmp
import shutil
from contextlib import suppress
from pathlib import Path

from pcam.errors import UserError

from . import layout
from .recommended import is_whole, listed_models
from .shared_weights import link_or_copy


def keep_last_good(workspace: Path) -> None:
    """Does nothing unless the results name models that are whole."""
    if layout.home().resolve() != Path.cwd().resolve():  # a copy, for an experiment or a worker
        return
    with suppress(UserError):  # damaged results, which the run is about to restore
        listed, kept = listed_models(workspace), workspace / layout.LAST_GOOD
        is_finished = listed and all(is_whole(workspace / model) for _, model, _ in listed)
        if is_finished and not (has_the_models(kept, workspace) and listed_models(kept) == listed):
            copy_models(workspace, kept, layout.RESULTS)


def whole_models(workspace: Path) -> list[Path]:
    folders = (workspace / layout.MODELS).glob("*/*/*/*")
    return [each.relative_to(workspace) for each in folders if is_whole(each)]


def has_the_models(folder: Path, workspace: Path) -> bool:
    """A card holds the hash of its weights."""
    cards = [model / layout.MODEL_CARD for model in whole_models(workspace)]
    return len(filecmp.cmpfiles(workspace, folder, cards, shallow=False)[0]) == len(cards)


def copy_models(workspace: Path, folder: Path, results: Path) -> None:
    """The models keep their paths within `folder`, and results.csv gets the path `results`."""
    draft = folder.with_name("unfinished")
    shutil.rmtree(draft, ignore_errors=True)
    for model in whole_models(workspace):
        weights = model / layout.MODEL_WEIGHTS
        link_or_copy(workspace / weights, draft / weights, workspace)
        shutil.copyfile(workspace / model / layout.MODEL_CARD, draft / model / layout.MODEL_CARD)
    if (workspace / layout.RESULTS).exists():
        (draft / results).parent.mkdir(exist_ok=True)
        shutil.copyfile(workspace / layout.RESULTS, draft / results)
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
