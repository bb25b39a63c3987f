"""Whether a workspace's results can stand beside the published ones."""

from collections.abc import Mapping
from typing import Any

from ..editing import parse_yaml
from ..presets import preset_text
from ..schema import Params, Recipe, check_params


def standing(params: Params, recipes: Mapping[str, Recipe]) -> dict[str, Any]:
    """The benchmark's name, and the methods whose recipe and data are still its preset's."""
    if params.benchmark is None:
        return {"name": None, "unchanged": []}
    preset, originals = check_params(parse_yaml(preset_text(params.benchmark.name)))
    same_data = (
        params.benchmark.check_counts
        and params.data.class_mapping == preset.data.class_mapping
        and params.domains.items() <= preset.domains.items()
        and all(
            params.held_out.get(t.target) == preset.held_out.get(t.target) for t in params.tasks
        )
    )
    unchanged = [
        name
        for name in params.methods
        if same_data
        and name in originals
        and _essence(params, recipes[name]) == _essence(preset, originals[name])
    ]
    return {"name": params.benchmark.name, "unchanged": unchanged}


def _essence(params: Params, recipe: Recipe) -> tuple[object, ...]:
    """All that shapes a method's result. A local copy of the weights counts as the weights."""
    own = recipe.input
    backbone = own.backbone or params.backbone
    network = backbone.model_dump(exclude={"weights"}), backbone.weights == "random"
    setting = own.preprocessing if own.backbone else (params.preprocessing, params.pretrain)
    return recipe.settings, recipe.training, own.resolution, network, setting
