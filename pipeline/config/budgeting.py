"""Adding a small student to the methods, where no adapted model fits the budget."""

import logging
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any

from pcam.errors import UserError
from pcam.judging.budget import Budget
from pcam.settings import parse

from ..store import layout
from ..store.params import all_runs
from ..store.runs import Costs, ModelFacts
from .editing import ParamsEditor

SMALL_STUDENT = "small_student"

log = logging.getLogger(__name__)


def budget_of(params: Mapping[str, Any]) -> Budget:
    return parse(Budget, params.get("budget") or {}, "budget")


def begin_with_budget(editor: ParamsEditor, folder: Path) -> None:
    """For a new budget. It is refused if nothing could fit, and a small student is chosen anew."""
    # Imported here, as a run with nothing to do needs no torch.
    from pcam.config.small_student import BACKBONES, architecture_of, expected_cost
    from pcam.encoders.backbone import BackboneSettings, load_backbone

    params, budget = editor.values, budget_of(editor.values)
    methods = [name for name in params["methods"] if name != SMALL_STUDENT]
    if not budget.allows(least := expected_cost(architecture_of(BACKBONES[-1]), 2)):
        sections = [params, *(params["method"].get(name, {}) for name in methods)]
        own = (parse(BackboneSettings, each["backbone"]) for each in sections if "backbone" in each)
        with chdir(folder if folder.is_dir() else "."):
            shapes = [load_backbone(each).card.architecture for each in own]
        if not any(budget.allows(expected_cost(each, 2)) for each in shapes):
            raise UserError(
                f"No model would fit the budget of {budget}. The smallest student takes {least}. "
                "Raise --max-ms or --max-mb."
            )
    editor.set("methods", methods)


def add_small_student(editor: ParamsEditor, folder: Path) -> bool:
    """Once every model is trained. One that has turned out too costly gives way to a smaller."""
    params, budget = editor.values, budget_of(editor.values)
    runs = all_runs(params)
    adapted = [run for run in runs if run.method != layout.BASELINE] or runs
    with chdir(folder):
        served = {run._replace(method="") for run in adapted if budget.allows(Costs.of(run))}
        if all(run._replace(method="") in served for run in runs):
            return False
        classes = max(len(ModelFacts.of(run.model).classes) for run in runs)
    from pcam.config.small_student import entry, largest_fitting

    earlier = params["method"].get(SMALL_STUDENT, {})
    tried = earlier.get("backbone", {}) if SMALL_STUDENT in params["methods"] else None
    if not (backbone := largest_fitting(budget, classes, below=tried)):
        return False
    log.info(
        "No adapted model fits %s, so %s is trained: %s at %d pixels.",
        *(budget, SMALL_STUDENT, backbone.name, backbone.image_size),
    )
    new = entry(backbone)  # the rest of an earlier one stays as the user left it
    editor.set(f"method.{SMALL_STUDENT}", (earlier or new) | {"backbone": new["backbone"]})
    editor.set("methods", [*dict.fromkeys([*params["methods"], SMALL_STUDENT])])
    return True
