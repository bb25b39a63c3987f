"""The model that a workspace stands for, and the copies that stand in while a run replaces it."""

import filecmp
import logging
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

from pcam.errors import UserError
from pcam.files import read_json, write_json

from . import layout
from .params import read_params
from .results import Answers, Verdicts
from .shared_weights import link_or_copy

log = logging.getLogger(__name__)


def model_folder(given: Path) -> Path:
    """A workspace's recommended model, of its first seed, or else the folder that was given.

    Where an unfinished run has removed that model, the one from the last finished run stands in.
    """
    if not (given / layout.PARAMS).is_file() or (given / layout.MODEL_CARD).exists():
        return _or_last_good(given)
    named, results = recommended_models(given), given / layout.RESULTS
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
    """For each task, with its first seed. Until all have a verdict, those of the run before."""
    try:
        tasks = read_params(workspace / layout.PARAMS)["tasks"]
        files = [workspace / layout.verdict(each["source"], each["target"]) for each in tasks]
    except (KeyError, TypeError, UserError):  # an edit that the next run will complain of
        files = []
    if not (files and all(map(Path.exists, files))):
        if earlier := recommended_in(workspace / layout.LAST_GOOD):
            return earlier
        files = sorted(workspace.glob(str(layout.verdict("*", "*"))))
    models = []
    for file in files:
        seed, verdict = next(iter(Verdicts.read(file).seeds.items()))
        run = layout.Run(file.parent.name, file.stem, verdict.recommended, int(seed))
        models.append(run.model.as_posix())
    return models


def recommended_in(copy: Path) -> list[str]:
    """Of a folder from `copy_models`."""
    file = copy / layout.RECOMMENDED
    return read_json(file)["models"] if file.exists() else []


def keep_last_good(workspace: Path) -> None:
    """Does nothing unless all the runs' models are whole, and have been judged."""
    if layout.home().resolve() != Path.cwd().resolve():  # a copy, for an experiment or a worker
        return
    with suppress(UserError):  # a damaged verdict, which the run is about to restore
        best, whole = recommended_models(workspace), whole_models(workspace)
        judged = (
            Verdicts.read(workspace / layout.verdict(*Path(each).parts[-4:-2])) for each in best
        )
        wanted = [
            Path(each).parents[1] / method / seed
            for each, verdicts in zip(best, judged, strict=True)
            for seed, verdict in verdicts.seeds.items()
            for method in verdict.scores
        ]
        kept = workspace / layout.LAST_GOOD
        is_kept = has_the_models(kept, workspace) and recommended_in(kept) == best
        if best and set(wanted) <= set(whole) and not is_kept:
            copy_models(workspace, kept, workspace / layout.REPLACED)


def whole_models(workspace: Path) -> list[Path]:
    folders = (workspace / layout.MODELS).glob("*/*/*/*")
    return [each.relative_to(workspace) for each in folders if is_whole(each)]


def has_the_models(folder: Path, workspace: Path) -> bool:
    """A card holds the hash of its weights."""
    cards = [model / layout.MODEL_CARD for model in whole_models(workspace)]
    return len(filecmp.cmpfiles(workspace, folder, cards, shallow=False)[0]) == len(cards)


def copy_models(workspace: Path, folder: Path, replaced: Path | None = None) -> None:
    """The models keep their paths within `folder`, which also gets their results.

    What the folder held before moves to `replaced`.
    """
    draft = folder.with_name("unfinished")
    shutil.rmtree(draft, ignore_errors=True)
    for model in whole_models(workspace):
        weights = model / layout.MODEL_WEIGHTS
        link_or_copy(workspace / weights, draft / weights, workspace)
        shutil.copyfile(workspace / model / layout.MODEL_CARD, draft / model / layout.MODEL_CARD)
        if (answers := Answers(workspace / layout.Run.of_model(model).evaluation).file).exists():
            shutil.copyfile(answers, draft / model / answers.name)
    write_json(draft / layout.RECOMMENDED, {"models": recommended_models(workspace)})
    if (workspace / layout.RESULTS).exists():
        shutil.copyfile(workspace / layout.RESULTS, draft / layout.RESULTS.name)
    shutil.rmtree(replaced or folder, ignore_errors=True)
    if replaced and folder.exists():
        folder.rename(replaced)
    draft.rename(folder)


def keep_earlier_models(workspace: Path) -> Path | None:
    """Copies the models and their results into the next free `earlier/N`, unless one has them.

    Returns that folder within the workspace, or None where there are no models.
    """
    if not whole_models(workspace):
        return None
    for folder in (workspace / layout.EARLIER / str(number) for number in count(1)):
        if not folder.exists():
            copy_models(workspace, folder)
            log.info("The models so far are kept in %s.", folder)
            break
        if has_the_models(folder, workspace):
            break
    return folder.relative_to(workspace)
