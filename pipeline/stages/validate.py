"""Checks every setting before any work, and writes each method's plan.

A plan holds the method's whole settings and the hashes of the code that it imports. Depending on
it keeps one method's stages cached when another is edited.
"""

import logging

from pcam.formats import write_json

from ..common import layout
from ..common.stage import CODE, Stage, file_hash
from ..imports import import_closure
from ..schema import check_params
from ..watching import data_paths, needed_watches, refuse_broken_links

log = logging.getLogger(__name__)


def run(stage: Stage) -> None:
    for key in stage.params.keys() - {"runtime", "tracking"}:
        stage.param(key)
    params, recipes = check_params(stage.params)
    for path in data_paths(stage.params):
        refuse_broken_links(path)
    for missing in sorted(set(needed_watches(stage.params)) - set(params.watch)):
        log.warning(
            "DVC cannot see changes to some of the %s. Add `%s` to 'watch' in params.yaml.",
            missing,
            missing,
        )
    for name in params.methods:
        recipe, files = recipes[name], import_closure(f"pcam.methods.{name}", CODE)
        settings = recipe.settings.model_dump(mode="json")
        plan = {
            "settings": settings,
            "training": recipe.training and recipe.training.model_dump(mode="json"),
            "code": {path.as_posix(): file_hash(CODE / path) for path in sorted(files)},
        }
        write_json(layout.plan(name) / "method.json", plan)
        write_json(layout.plan(name) / "pairing.json", {"pairing": settings.get("pairing")})
    write_json(layout.CHECKS / "settings.json", {"valid": True})
