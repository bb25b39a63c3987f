"""Sends a workspace's finished results to MLflow."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from pcam.errors import UserError
from pcam.hashing import digest, file_hash

from ..store import layout
from ..store.layout import Run
from ..store.params import all_runs
from ..store.remarks import accuracy_remarks, scope_remark
from ..store.results import EVALUATION_FILE, Answers, Result, is_finished, read_results
from ..store.runs import RUN_FILE, ModelFacts
from .comparison import over_seeds
from .failures import explain, may_pass, without_passwords
from .tracker import Tracker, exclusive, tracking_uri

_OWN = "mlflow.db"
_IMAGES_LEFT_OUT = (
    "Its pages lack the thumbnails of your images, as it may keep them on another machine. To "
    "send them, set tracking.send_images to true."
)

log = logging.getLogger(__name__)


def publish(params: Mapping[str, Any]) -> str:
    """Returns lines that say what was sent."""
    results = read_results(filter(is_finished, all_runs(params)))
    if not results:
        raise UserError("This workspace has no finished result. Run `dvc repro` first.")
    where, first_seed = tracking_uri(params) or _OWN, params["seeds"][0]
    try:
        with exclusive():
            tracker, run_ids, sent = Tracker(params), {}, 0
            for result in results:
                run_ids[result.run] = _run_of(tracker, result)
                sent += _send(tracker, run_ids[result.run], result, first_seed)
            _set_means(tracker, results, run_ids)
            page = tracker.save_view()
            left_out = not all(map(tracker.takes_images, run_ids.values()))
            best = [r.run for r in results if r.recommended and r.run.seed == first_seed]
            for run in best:
                tracker.mark(run, run_ids[run])
            aliases = _register(tracker, {run: run_ids[run] for run in best}, where)
    except Exception as error:  # MLflow passes on the errors of HTTP, SQL and artifact stores
        raise UserError(
            f"Cannot publish to MLflow at {explain(error, where)} The results are safe in the "
            "workspace."
        ) from None
    counts = f"MLflow has {len(results)} runs of this workspace, {sent} of them just sent"
    lines = [f"{counts}, at {where}.", *[_IMAGES_LEFT_OUT] * left_out]
    lines += aliases
    if where.startswith("http"):
        lines.append(f"Best settings: {where.rstrip('/')}/{page}")
    elif where == _OWN:
        lines.append(f"Best settings, after `mlflow ui`: http://127.0.0.1:5000/{page}")
    return without_passwords("\n".join(lines))


def _set_means(tracker: Tracker, results: Sequence[Result], run_ids: Mapping[Run, str]) -> None:
    groups = defaultdict(list)
    for result in results:
        groups[result.run._replace(seed=0)].append(result)
    for seeds in groups.values():
        means = over_seeds([each.metrics for each in seeds])
        for result in seeds:
            tracker.set_means(run_ids[result.run], means, first_seed=result is seeds[0])


def _register(tracker: Tracker, run_ids: Mapping[Run, str], where: str) -> list[str]:
    """A registry has its own rules and rights, and the runs are worth having without it."""
    aliases = []
    for run, run_id in run_ids.items():
        try:
            address, *remarks = tracker.recommend(run, run_id)
            aliases += [f"Recommended: {address}", *remarks]
        except Exception as error:
            if may_pass(error):
                raise
            log.warning(
                "The recommended model is at runs:/%s/model, but cannot be registered at %s",
                run_id,
                explain(error, where),
            )
    return aliases


def _run_of(tracker: Tracker, result: Result) -> str:
    run_id, training = tracker.open(result.run, result.record), digest(result.points())
    while not tracker.claim(run_id, training):
        run_id = tracker.open(result.run, result.record)
    return run_id


def _send(tracker: Tracker, run_id: str, result: Result, illustrated_seed: int) -> bool:
    run = result.run
    folder = layout.figures(run.source, run.target) / run.method
    figures = [*folder.glob("*.svg"), *folder.glob("figures.html")]
    figures = sorted(figures) if run.seed == illustrated_seed else []
    judged = [each.model_dump(exclude_unset=True) for each in (result.evaluation, result.verdict)]
    # A source model keeps its run when only its temperature or its unknown head changes.
    refinished = run.method == layout.BASELINE and ModelFacts.of(run.model).temperature
    cards = [run.model / "model.json"] if refinished else []
    left_out = [] if tracker.takes_images(run_id) else ["thumbnails"]
    edition = digest([*judged, [*map(file_hash, [*figures, *cards])], *left_out])
    before = tracker.published(run_id)
    if before == edition:
        return False
    if before is None:
        tracker.add_points(run_id, result.points())
    if before is None or refinished:
        tracker.add_model(run_id, run.model)
    files = [run.record / RUN_FILE, run.evaluation / EVALUATION_FILE, Answers(run.evaluation).file]
    if result.recommended:
        files += [layout.RESULTS, layout.REPORTS / "index.html"]
    tracker.add_files(run_id, [file for file in files if file.exists()])
    tracker.add_files(run_id, figures, "figures")
    tags = {
        "recommended": str(result.recommended).lower(),
        "warnings": " ".join([*result.verdict.notes, *result.warnings])[:5000] or "none",
        "mlflow.note.content": description(result),
    }
    tracker.finish(run_id, result.record.seconds, result.metrics, tags, edition)
    return True


def description(result: Result) -> str:
    verdict = result.verdict
    remarks = [verdict.reason if result.recommended else None]
    remarks += [*accuracy_remarks(result), scope_remark(result)]
    remarks += [f"Warning: {text}" for text in (*verdict.notes, *result.warnings)]
    # It is Markdown, and class names must stay text.
    return re.sub(r"([\\`*_\[\]<>!#|])", r"\\\1", "\n\n".join(filter(None, remarks)))[:5000]
