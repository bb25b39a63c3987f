"""The images of a finished workspace to ask about, with what helps to answer."""

import re
import shlex
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcam.data.decoding import Decoding
from pcam.errors import UserError
from pcam.judging.estimate import random_sample
from pcam.unknown import UNKNOWN

from ..store import layout
from ..store.domains import Files, Images, Labels
from ..store.params import all_runs, read_params
from ..store.results import is_finished, read_results
from ..store.runs import ModelFacts, Predictions
from ..store.teachers import read_unit_features

MOST_QUESTIONS = 2000
"""A page of more photographs would be too large to open."""
EXAMPLES = 3
# No list can name such a file: its reader takes UTF-8 lines, and a backslash for a slash.
UNLISTABLE = re.compile(r"[\n\r\\\udc80-\udcff]")


class Question(NamedTuple):
    path: Path
    """Absolute."""
    sha256: str
    guess: str
    probabilities: np.ndarray
    """Of each class."""
    label: str = ""
    """The one that is in doubt, if it has any."""


class Questions(NamedTuple):
    model: Path
    """The one that guessed, from the workspace."""
    examples: dict[str, list[tuple[Path, Decoding]]]
    """Source images for each of its classes, in their order."""
    images: list[Question]
    decoding: Decoding


def choose_questions(folder: Path, target: str | None, count: int, at_random: bool) -> Questions:
    """The target's labels are never read, and its index is in the order of the images' hashes."""
    runs, unfinished = runs_of_task(folder, "target", target), not_finished(folder)
    with chdir(folder):
        if not all(map(is_finished, runs)):
            raise unfinished
        best = next((each.run for each in read_results(runs) if each.recommended), None)
        index = layout.index(runs[0].target)
        if best is None or not (Images(index).file.exists() and Files(index).file.exists()):
            raise unfinished
        facts, predictions = ModelFacts.of(best.model), Predictions(best.record)
        hashes, probabilities = Images(index).sha256, predictions.answer_probabilities()
        if len(hashes) != len(probabilities):
            raise unfinished
        paths, classes = Files(index).paths, len(facts.classes)
        rows = _open_rows(hashes, paths, set(facts.provenance.given_images))
        _check_count(count, len(rows), best.target)
        guesses = probabilities.argmax(axis=1)
        if at_random:
            rows = random_sample(rows, count, best.seed)
        else:
            doubt = 1 - probabilities.max(axis=1)
            try:
                rows = _most_telling(best, runs, doubt, guesses == classes, rows, count)
            except FileNotFoundError:
                raise unfinished from None
        answers, chances = [*facts.classes, UNKNOWN], predictions.probabilities
        images = [
            Question(absolute(paths[row]), hashes[row], answers[guesses[row]], chances[row])
            for row in rows
        ]
        examples = _examples(best.source, facts.classes)
        return Questions(best.model, examples, images, Images(index).decodings[0])


def not_finished(folder: Path) -> UserError:
    return UserError(
        f"{folder} has no finished run of its present settings and images. First run "
        f"`pcam run {shlex.quote(str(folder))}`."
    )


def _most_telling(
    best: layout.Run,
    runs: list[layout.Run],
    doubt: np.ndarray,
    rejected: np.ndarray,
    rows: np.ndarray,
    count: int,
) -> np.ndarray:
    """`doubt` is that of the recommended model."""
    # Imported here, as a random sample need not wait for torch.
    from pcam.labelling.suggesting import Doubts, worth_labelling

    from ..store.pseudo_labels import labels_in_crops, teachers_labels

    if pseudo := labels_in_crops(best) or teachers_labels([best, *runs]):
        features = np.hstack(read_unit_features(layout.teacher_features(best.target)))
        return worth_labelling(features, Doubts(pseudo.doubt.numpy(), doubt), rejected, rows, count)
    return worth_labelling(
        Predictions(best.record).features, Doubts(doubt, doubt), rejected, rows, count
    )


def runs_of_task(folder: Path, role: str, name: str | None) -> list[layout.Run]:
    """Of the first task that has this domain as its source or target, with the first seed."""
    if not (folder / layout.PARAMS).is_file():
        raise UserError(f"{folder} is no workspace. Give the DIR of an earlier `pcam run DIR`.")
    runs = all_runs(read_params(folder / layout.PARAMS))
    names = list(dict.fromkeys(getattr(run, role) for run in runs))
    if not names:
        raise UserError(f"{folder} has no task yet. Give `pcam run` a --source and a --target.")
    if name is None and len(names) == 1:
        name = names[0]
    if name not in names:
        problem = f"several {role}s" if name is None else f"no {role} called {name!r}"
        raise UserError(f"{folder} has {problem}. Give --{role} with one of: {', '.join(names)}.")
    first = next(run for run in runs if getattr(run, role) == name)
    return [run for run in runs if run._replace(method=first.method) == first]


def _open_rows(hashes: np.ndarray, paths: list[str], given: set[str]) -> np.ndarray:
    """One row for each distinct image that has not been trained on with a label."""
    rows: dict[str, int] = {}
    for row, (sha256, path) in enumerate(zip(hashes, paths, strict=True)):
        if sha256 not in given and not UNLISTABLE.search(path):
            rows.setdefault(sha256, row)
    return np.array(list(rows.values()), int)


def _check_count(count: int, available: int, target: str) -> None:
    if not available:
        raise UserError(f"No image of {target} is left to label. Add images to it, and run again.")
    if count < 1 or min(count, available) > MOST_QUESTIONS:
        raise UserError(f"--count cannot be {count}. Give a number from 1 to {MOST_QUESTIONS}.")


def _examples(source: str, classes: list[str]) -> dict[str, list[tuple[Path, Decoding]]]:
    index = layout.index(source)
    examples: dict[str, list[tuple[Path, Decoding]]] = {name: [] for name in classes}
    rows = zip(Labels(index).label, Files(index).paths, Images(index).decodings, strict=True)
    for label, path, decoding in rows:
        if label in examples and len(examples[label]) < EXAMPLES:
            examples[label].append((absolute(path), decoding))
    return examples


def absolute(path: str | Path) -> Path:
    """A linked file keeps its name, as what it points to may have no image suffix."""
    return Path(path).parent.resolve() / Path(path).name
