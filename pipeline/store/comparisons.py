"""A run's model against an earlier one, from stored answers wherever there are any."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path

from pcam.errors import UserError
from pcam.judging.comparison import Answered, Comparison, compare_answers
from pcam.judging.wording import comparison_text

from . import layout
from .domains import Files, Images, Labels
from .plans import ScoringPlan
from .recommended import recommended_in, recommended_models
from .results import Answers
from .runs import ModelFacts

log = logging.getLogger(__name__)


def has_held_out(run: layout.Run) -> bool:
    plan = layout.SCORING_PLAN
    return plan.exists() and run.target in ScoringPlan.read(plan).held_out


def on_held_out(
    run: layout.Run, earlier: Path, fetch_weights: Callable[[], object] = lambda: None
) -> Comparison | None:
    """`earlier` is a model folder with any stored answers. Its weights may come only if needed."""
    index = layout.index(run.target, "held_out")
    old = _completed(earlier, earlier, index, fetch_weights)
    return _compare(old, _completed(run.model, run.evaluation, index), index)


def against_replaced() -> list[str]:
    """A line for each task whose recommended model has changed. It forgets the replaced ones."""
    runs, lines = map(layout.Run.of_model, recommended_models(Path())), []
    replaced = {layout.Run.of_model(e)[:2]: e for e in recommended_in(layout.REPLACED)}
    for run in (each for each in runs if each[:2] in replaced):
        earlier = layout.REPLACED / replaced[run[:2]]
        try:
            if len({(each / layout.MODEL_CARD).read_bytes() for each in (earlier, run.model)}) > 1:
                title = layout.Run.of_model(earlier).title
                lines.append(f"Before, the recommended model was {title}. {_change(run, earlier)}")
        except (FileNotFoundError, UserError) as error:  # the new models are finished all the same
            log.warning("The model before %s cannot be compared with it. %s", run.title, error)
    shutil.rmtree(layout.REPLACED, ignore_errors=True)
    return lines


def _change(run: layout.Run, earlier: Path) -> str:
    if has_held_out(run) and (found := on_held_out(run, earlier)):
        return comparison_text(found, "held-out")
    old, new = _stored(earlier, earlier), _stored(run.model, run.evaluation)
    if found := _compare(old, new, layout.index(run.target)):
        return comparison_text(found, "labelled target")
    return "No labelled images are at hand that could show which is better."


def _compare(old: Answered, new: Answered, index: Path) -> Comparison | None:
    labels = dict(zip(Images(index).sha256, Labels(index).label, strict=True))
    return compare_answers(old, new, labels, ScoringPlan.read(layout.SCORING_PLAN).class_mapping)


def _stored(model: Path, answers: Path) -> Answered:
    facts = ModelFacts.of(model)
    return Answered(facts.classes, facts.seen_images, Answers(answers).of(model))


def _completed(
    model: Path, answers: Path, index: Path, fetch_weights: Callable[[], object] = lambda: None
) -> Answered:
    stored, images = (
        _stored(model, answers),
        zip(Images(index).sha256, Files(index).paths, strict=True),
    )
    missing = {sha256: path for sha256, path in images if sha256 not in stored.answers}
    if not missing:
        return stored
    # Imported here, as they take seconds.
    from pcam.model import load
    from pcam.monitoring.labelled import answers_of

    fetch_weights()
    return stored._replace(answers={**stored.answers, **answers_of(load(model), missing)})
