"""`pcam run`: `init`, the given settings, then `dvc repro`."""

import logging
import re
import shlex
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

from pcam.config.presets import machine_preset, preset_text
from pcam.config.yaml_text import parse_yaml
from pcam.errors import UserError
from pcam.files import write_json
from pcam.inputs.given_labels import labelled_images

from ..config.budgeting import add_small_student, begin_with_budget
from ..config.data_sets import write_lists
from ..config.editing import ParamsEditor, differences
from ..config.repository import record_baseline
from ..config.sources import check_sources
from ..config.studies import study_text
from ..config.watching import (
    check_data_paths,
    check_given_path,
    check_watched,
    chosen_columns,
    needed_watches,
    outside_methods,
)
from ..config.workspace import claiming, refuse_clashes, set_up
from ..process.reproducing import reproduce
from ..store import layout
from ..store.comparisons import against_replaced
from ..store.method_code import folders_of, is_installed, look_in
from ..store.params import all_runs, read_params
from ..store.recommended import keep_earlier_models, keep_last_good
from ..store.results import read_results
from ..store.shared_weights import link_outputs

log = logging.getLogger(__name__)


def run(
    folder: Path,
    sources: list[Path],
    target: Path | None,
    held_out: Path | None,
    preset: str | None,
    methods: str | None,
    assignments: list[str],
    data: Path | None = None,
    studies: Sequence[str] = (),
    unknown: bool = False,
    target_labels: Sequence[Path] = (),
    from_last: bool = False,
    max_ms: float | None = None,
    max_mb: float | None = None,
    **reading: Any,
) -> None:
    """`reading` has the options that stand for settings under `data`, such as `white_level`."""
    if bool(sources) == (target is None):
        raise UserError("Give both --source and --target, or neither.")
    refuse_clashes(folder)
    with claiming(folder) as claim:
        path = folder / layout.PARAMS
        before = read_params(path) if path.exists() else None
        if target is not None:  # first, as choosing a preset takes seconds
            check_sources(
                folder, sources, target, before or {}, assignments, reading, target_labels
            )
        editor = ParamsEditor(_starting_text(path, preset, new_data=bool(sources)), folder)
        if target is not None:
            editor.choose_task(sources[0], target, *sources[1:])
        if held_out is not None:
            editor.hold_out(held_out)
        if unknown:
            editor.set("unknown", True)
        if target_labels:
            editor.add_target_labels(target_labels)
        for key, value in reading.items():
            if value is not None:
                editor.set(f"data.{key}", value)
        for key, limit in (("max_ms", max_ms), ("max_mb", max_mb)):
            if limit is not None:
                editor.set(f"budget.{key}", limit)
        if methods is not None:
            editor.choose_methods(methods)
        for study in studies:
            editor.add_variants(parse_yaml(study_text(study)))
        for assignment in assignments:
            editor.assign(assignment)
        for each in filter(None, [target, held_out]):
            check_given_path(each.expanduser(), chosen_columns(editor.values))
        _check(editor, folder, data, target_labels)
        if sources and preset is None and editor.values["backbone"].get("weights") == "random":
            log.warning(
                "%s trains from random weights. For photographs, add --preset cpu or gpu.", path
            )
        if from_last and not any((folder / layout.MODELS).rglob("model.json")):
            raise UserError(f"{folder} has no models yet. Run it without --from-last.")
        if editor.values.get("budget") not in (None, (before or {}).get("budget")):
            begin_with_budget(editor, folder)
        claim()
        keep_last_good(folder)
        kept = keep_earlier_models(folder) if target_labels or from_last else None
        if from_last:
            editor.set("start_from", str(kept))
            editor.set("watch", sorted({*editor.values["watch"], "weights"}))
        set_up(folder, editor.text)
        for line in differences(before, editor.values) if before else ():
            log.info("  %s", line)
        _reproduce(editor, folder)
        (folder / layout.LAST_GOOD_PARAMS).write_text(editor.text, encoding="utf-8")
        link_outputs(folder)
        record_baseline(folder)
        _show_results(folder)


def _reproduce(editor: ParamsEditor, folder: Path) -> None:
    (folder / layout.RUN_LOG).unlink(missing_ok=True)
    while editor.values.get("budget"):
        reproduce(folder, until="adapt")
        if not add_small_student(editor, folder):
            break
        set_up(folder, editor.text)
    reproduce(folder)


def _starting_text(path: Path, preset: str | None, new_data: bool) -> str:
    """The user's params.yaml, unless another preset is asked for."""
    if path.exists():
        text = path.read_text(encoding="utf-8")
        # An untouched demonstration is no choice of settings for the user's own images.
        untouched = preset is None and new_data and text == preset_text("digits")
        if preset in (None, parse_yaml(text).get("preset")) and not untouched:
            log.info("Using the settings in %s.", path)
            return text
    return preset_text(preset or machine_preset())


def _check(
    editor: ParamsEditor, folder: Path, data: Path | None, target_labels: Sequence[Path]
) -> None:
    """Before anything is written, so that a mistake leaves no trace."""
    _find_outside_methods(editor, folder)
    last_good = folder / layout.LAST_GOOD_PARAMS
    if target_labels or not last_good.exists() or last_good.read_bytes() != editor.text.encode():
        _check_settings(editor, target_labels)
    if data is not None:
        write_lists(editor.values, data, folder)
    for file, paths in editor.unions.items():
        write_json(file, {"paths": paths})
    check_data_paths(editor.values, folder)
    with chdir(folder if folder.is_dir() else "."):
        editor.set("watch", sorted({*editor.values["watch"], *needed_watches(editor.values)}))


def _check_settings(editor: ParamsEditor, target_labels: Sequence[Path]) -> None:
    """Its imports take longer than a run that has nothing to do."""
    from pcam.devices import pick_device

    from ..config.schema import check_params

    params, _ = check_params(editor.values)
    pick_device(params.runtime.device)
    for each in target_labels:
        labelled_images(each, params.data.columns, params.data.decoding)


def _find_outside_methods(editor: ParamsEditor, folder: Path) -> None:
    """Stages run in the workspace, so they are told where this shell found the user's modules."""
    known = check_watched(editor.values).method_folders
    if not (addresses := outside_methods(editor.values)):
        return
    look_in([folder, ".", *(folder / each for each in known)])
    found = (each for name in addresses for each in folders_of(re.split("[.:]", name)[0]))
    wanted = dict.fromkeys(each.resolve() for each in found if not is_installed(each))
    seen = {(folder / each).resolve() for each in (".", *known)}
    if new := [str(each) for each in wanted if each not in seen]:
        editor.set("method_folders", [*new, *known])


def _show_results(folder: Path) -> None:
    print("\n" + (folder / layout.REPORTS / "summary.txt").read_text(encoding="utf-8"))
    with chdir(folder):
        results = read_results(all_runs(read_params()))
        for line in against_replaced():
            print(line, end="\n\n")
    best = next(result.run for result in results if result.recommended)
    model, report = (shlex.quote(str(folder / p)) for p in (best.model, "reports/index.html"))
    print(f"Predict:  pcam predict {model} IMAGES --out predictions.csv")
    print(f"Report:   open {report} in a browser")
    print(f"MLflow:   cd {shlex.quote(str(folder))} && mlflow ui")
