"""The model that a workspace stands for, where a command takes either."""

import csv
import logging
from pathlib import Path

from pcam.errors import UserError

from . import layout

log = logging.getLogger(__name__)


def model_folder(given: Path) -> Path:
    """A workspace's recommended model, of its first seed, or else the folder that was given.

    Where an unfinished run has removed that model, the one from the last finished run stands in.
    """
    results = given / layout.RESULTS
    is_workspace = (given / layout.PARAMS).is_file() or results.is_file()
    if not is_workspace or (given / layout.MODEL_CARD).exists():
        return _or_last_good(given)
    named = recommended_models(given) or recommended_models(given / layout.LAST_GOOD)
    folders = [given / each for each in named]
    if len(folders) > 1:
        more = f", and {len(folders) - 3} more in {results}" * (len(folders) > 3)
        raise UserError(
            f"The workspace {given} has {len(folders)} tasks, each with its recommended model. "
            f"Give the folder of one: {', '.join(map(str, folders[:3]))}{more}."
        )
    if not folders or not (folder := _or_last_good(folders[0])).is_dir():
        raise UserError(
            f"The workspace {given} has no recommended model yet. Finish `pcam run` on it first."
        )
    log.info("Using the recommended model, %s.", folder)
    return folder


def is_whole(model: Path) -> bool:
    return all((model / name).is_file() for name in (layout.MODEL_CARD, layout.MODEL_WEIGHTS))


def _or_last_good(model: Path) -> Path:
    parts, depth = model.absolute().parts, len(layout.Run._fields) + len(layout.MODELS.parts)
    kept = Path(*parts[:-depth], layout.LAST_GOOD, *parts[-depth:])
    if is_whole(model) or not is_whole(kept):
        return model
    log.warning("%s is being replaced, so the model of the last finished run is used.", model)
    return kept


def recommended_models(workspace: Path) -> list[str]:
    """For each task."""
    models: dict[tuple[str, str], str] = {}
    for task, model, is_recommended in listed_models(workspace):
        if is_recommended:
            models.setdefault(task, model)
    return list(models.values())


def listed_models(workspace: Path) -> list[tuple[tuple[str, str], str, bool]]:
    """Each result's task and model folder, and whether it is recommended."""
    results = workspace / layout.RESULTS
    try:
        # As a spreadsheet may have saved it, with a byte-order mark and TRUE.
        with results.open(newline="", encoding="utf-8-sig") as file:
            return [
                ((row["source"], row["target"]), row["model"], row["recommended"].lower() == "true")
                for row in csv.DictReader(file, restval="")
                if row["model"]
            ]
    except FileNotFoundError:
        return []
    except (csv.Error, KeyError, UnicodeError):
        raise UserError(
            f"{results} is damaged. Run `pcam run` on the workspace to restore it."
        ) from None
