"""Whether a workspace's results can stand beside the published ones."""

from collections.abc import Mapping

from pcam.config.presets import preset_text
from pcam.config.yaml_text import parse_yaml
from pcam.steps.adapt import Recipe

from ..store.plans import Comparability
from .schema import Params, check_params


def comparability(params: Params, recipes: Mapping[str, Recipe]) -> Comparability:
    if params.benchmark is None:
        return Comparability(name=None, unchanged=[])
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
        and params.start_from is None
        and not params.share_aside
        and name in originals
        and _essence(params, recipes[name]) == _essence(preset, originals[name])
    ]
    return Comparability(name=params.benchmark.name, unchanged=unchanged)


def _essence(params: Params, recipe: Recipe) -> tuple[object, ...]:
    """All that shapes a method's result. A local copy of the weights counts as the weights."""
    if recipe.training is None:
        return (recipe,)
    backbone = recipe.backbone or params.backbone
    network = backbone.model_dump(exclude={"weights"}), backbone.weights == "random"
    setting = recipe.preprocessing if recipe.backbone else (params.preprocessing, params.pretrain)
    return recipe.settings, recipe.training, recipe.resolution, network, setting
