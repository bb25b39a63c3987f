"""Checks every setting before any work, and writes each method's plan.

A plan holds the method's whole settings and the hashes of the code that it imports. Depending on
it keeps one method's stages cached when another is edited.
"""

import logging
from pathlib import Path

from pydantic import BaseModel

from pcam.encoders.settings import TeacherSettings
from pcam.errors import UserError
from pcam.files import write_json
from pcam.hashing import digest
from pcam.judging.budget import Budget
from pcam.methods import BASELINE, is_loadable, outside_address
from pcam.steps.adapt import Recipe

from ..config.comparability import comparability
from ..config.schema import Params, check_params
from ..config.watching import (
    Signature,
    check_data_paths,
    check_watched,
    needed_watches,
    signature,
)
from ..store import layout
from ..store.method_code import look_in_workspace, method_hashes
from ..store.plans import (
    BackbonePlan,
    BudgetPlan,
    DomainPlan,
    LabellingPlan,
    LearningPlan,
    MethodPlan,
    PairingPlan,
    Plan,
    ScoringPlan,
    Values,
)
from ..store.runs import starting_models
from ..store.stage import Stage
from ..store.teachers import TeachersPlan

log = logging.getLogger(__name__)


def run(stage: Stage) -> None:
    for key in stage.params.keys() - {"runtime", "tracking"}:
        stage.param(key)
    check_watched(stage.params)
    look_in_workspace(stage)
    params, recipes = check_params(stage.params)
    check_data_paths(stage.params)
    for missing in sorted(set(needed_watches(stage.params)) - set(params.watch)):
        log.warning(
            "DVC cannot see changes to some of the %s. Add `%s` to 'watch' in params.yaml.",
            missing,
            missing,
        )
    teachers = next(filter(None, (recipes[name].teachers for name in params.methods)), None)
    _labelling(params, teachers).write(layout.LABELLING_PLAN)
    learning = params.learning.model_dump(mode="json") if teachers else {}
    LearningPlan(settings=learning).write(layout.LEARNING_PLAN)
    for name in params.methods:
        for plan in _plans(name, recipes[name], params, teachers):
            plan.write(plan.file(name))
    TeachersPlan(
        encoders=teachers.encoders if teachers else [],
        patches=teachers.patches if teachers and params.target_labels else None,
    ).write(layout.TEACHERS_PLAN)
    write_json(layout.REFERENCE_PLAN, params.reference.model_dump())
    ScoringPlan(
        class_mapping=params.data.class_mapping,
        held_out=[*params.held_out],
        labelled_at_random=params.data.labelled_at_random,
        first_seed=params.seeds[0],
    ).write(layout.SCORING_PLAN)
    BudgetPlan(budget=params.budget or Budget()).write(layout.BUDGET_PLAN)
    used = {name for task in params.tasks for name in (task.source, task.target)}
    for name in params.domains:
        DomainPlan(is_used=name in used).write(DomainPlan.file(name))
    comparability(params, recipes).write(layout.BENCHMARK_PLAN)
    watched: dict[str, Signature] = {
        name: Signature.read(layout.WATCHED / f"{name}.json") for name in params.watch
    }
    if "methods" in watched and watched["methods"] != signature("methods", stage.params):
        raise UserError("A method's code changed while it was being checked. Run again.")
    if read := _optional_for_index(params):
        seen = watched.get("images", Signature(signature=None)).signature
        watched["images"] = Signature(signature=digest([seen, *read]))
    # Passed on in files that are always there, so that each stage can depend on its own.
    for name in ("images", "weights"):
        watched.get(name, Signature(signature=None)).write(layout.CHECKS / f"{name}.json")


def _optional_for_index(params: Params) -> list[object]:
    """`index` reads these too, and DVC cannot follow a setting that may be absent."""
    data = params.data
    chosen = [each.model_dump(exclude_defaults=True) for each in (data.columns, data.decoding)]
    given = [params.target_labels, params.sources, data.class_mapping]
    given.append([params.domains[task.target] for task in params.tasks])
    return [*filter(None, chosen), *(given if params.target_labels else ())]


def _plans(
    name: str, recipe: Recipe, params: Params, teachers: TeacherSettings | None
) -> list[Plan]:
    _warn_of_own_inference(name, recipe)
    training = None if name == BASELINE else recipe.training
    start_from = params.start_from if training else None
    method = MethodPlan(
        base=recipe.base,
        resolution=recipe.resolution,
        settings=recipe.settings.model_dump(mode="json"),
        training=_values(training),
        code=method_hashes(recipe.base),
        address=outside_address(recipe.base),
        loadable=is_loadable(recipe.base),
        starts=starting_models(Path(start_from), name) if start_from else {},
    )
    # The source model learns nothing from the teachers, but they can say how sure it may be.
    teachers = teachers if name == BASELINE else recipe.teachers
    return [
        method,
        BackbonePlan(
            backbone=_values(recipe.backbone), preprocessing=_values(recipe.preprocessing)
        ),
        PairingPlan(pairing=_values(recipe.pairing), **dict(_labelling(params, teachers))),
    ]


def _labelling(params: Params, teachers: TeacherSettings | None) -> LabellingPlan:
    return LabellingPlan(
        teachers=_values(teachers),
        unknown=params.unknown,
        set_aside=params.share_aside,
        known_loss=params.known_loss,
    )


def _values(settings: BaseModel | None) -> Values | None:
    return None if settings is None else settings.model_dump(mode="json")


def _warn_of_own_inference(name: str, recipe: Recipe) -> None:
    if not (is_loadable(recipe.base) or recipe.kind.predicts_as_plain_vit()):
        log.warning(
            "%s predicts in its own way, but its saved model will load as a plain ViT, also for "
            "held-out images. Install it as an entry point in the group pcam.methods.",
            name,
        )
