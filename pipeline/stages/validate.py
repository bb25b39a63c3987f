"""Checks every setting before any work, and writes each method's plan.

A plan holds the method's whole settings and the hashes of the code that it imports. Depending on
it keeps one method's stages cached when another is edited.
"""

import logging

from pcam.formats import write_json

from ..common import layout
from ..common.stage import CODE, Stage, file_hash
from ..imports import import_closure
from ..papers.standing import standing
from ..schema import check_params
from ..watching import check_data_paths, needed_watches

log = logging.getLogger(__name__)


def run(stage: Stage) -> None:
    for key in stage.params.keys() - {"runtime", "tracking"}:
        stage.param(key)
    params, recipes = check_params(stage.params)
    check_data_paths(stage.params)
    for missing in sorted(set(needed_watches(stage.params)) - set(params.watch)):
        log.warning(
            "DVC cannot see changes to some of the %s. Add `%s` to 'watch' in params.yaml.",
            missing,
            missing,
        )
    for name in params.methods:
        recipe = recipes[name]
        files = import_closure(f"pcam.methods.{recipe.base}", CODE)
        settings = recipe.settings.model_dump(mode="json")
        plan = {
            "base": recipe.base,
            "resolution": recipe.input.resolution,
            "settings": settings,
            "training": recipe.training and recipe.training.model_dump(mode="json"),
            "code": {path.as_posix(): file_hash(CODE / path) for path in sorted(files)},
        }
        write_json(layout.plan(name) / "method.json", plan)
        own = recipe.input.model_dump(mode="json", exclude={"resolution"})
        write_json(layout.plan(name) / "backbone.json", own)
        write_json(layout.plan(name) / "pairing.json", {"pairing": settings.get("pairing")})
    write_json(layout.REFERENCE_PLAN, params.reference.model_dump())
    write_json(layout.BENCHMARK_PLAN, standing(params, recipes))
    write_json(layout.CHECKS / "settings.json", {"valid": True})
