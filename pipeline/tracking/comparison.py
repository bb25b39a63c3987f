"""What answers "which settings were better" in MLflow: means over seeds, and a view of them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from statistics import fmean, stdev

from .naming import differing

SETTINGS, DVC_EXPERIMENT, FIRST_SEED = "settings", "dvc_experiment", "first_seed"
"""Tags of a run."""
OVER_SEEDS = ("mean/", "sd/")
"""How the names of the metrics over seeds start."""
VIEW_TAG = "mlflow.sharedViewState.pcam"
"""The tag of the experiment in which MLflow's pages keep a saved view."""
VIEW_PAGE = "#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey=pcam"

_FIGURES = ("accuracy", "held_out/accuracy", "estimated_accuracy", "label_free/score")
"""The most trustworthy first."""
_PARAMETER_COLUMNS = 4
_NAME_COLUMN = "attributes.`Run Name`"

Values = Mapping[str, float]


def over_seeds(seeds: Sequence[Values]) -> dict[str, float]:
    """Of the figures that every seed has."""
    found: dict[str, float] = {"seeds": len(seeds)}
    for name in _FIGURES:
        if all(name in each for each in seeds):
            values = [each[name] for each in seeds]
            found[f"mean/{name}"] = round(fmean(values), 3)
            if len(values) > 1:
                found[f"sd/{name}"] = round(stdev(values), 3)
    return found


def saved_view(runs: Iterable[tuple[Mapping[str, str], Values]], created: int) -> str:
    """A row for each method and its settings, the best first. `runs` are parameters and metrics."""
    firsts: dict[tuple[str, ...], Mapping[str, str]] = {}
    varied: dict[str, None] = {}
    logged: set[str] = set()
    for parameters, metrics in runs:
        group = tuple(parameters[key] for key in ("source", "target", "method"))
        varied |= dict.fromkeys(differing(parameters, firsts.setdefault(group, parameters)))
        logged |= metrics.keys()
    best = next((name for name in _FIGURES if f"mean/{name}" in logged), _FIGURES[-1])
    columns = [f"metrics.`{name}`" for name in (f"mean/{best}", f"sd/{best}", "seeds")]
    columns += [f"params.`{key}`" for key in [*varied][-_PARAMETER_COLUMNS:]]
    columns += [f"tags.`{DVC_EXPERIMENT}`"]
    state = {
        "searchFilter": f"tags.{FIRST_SEED} = 'true'",
        "orderByKey": columns[0],
        "orderByAsc": False,
        "selectedColumns": columns,
        "columnOrder": ["0", _NAME_COLUMN, *columns, "runDateAndNestInfo", "duration"],
        "columnWidths": dict.fromkeys(columns, 130) | {_NAME_COLUMN: 330, columns[0]: 170},
    }
    # Escaped twice over, keys in other scripts would outgrow the tag.
    as_json = partial(json.dumps, ensure_ascii=False)
    return as_json({"name": "Best settings", "createdAt": created, "state": as_json(state)})
