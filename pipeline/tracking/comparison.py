"""What answers "which settings were better" in MLflow: names, means over seeds, and a view."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import count
from statistics import fmean, stdev

from ..store.layout import Run
from .accepted_text import as_name

SETTINGS, DVC_EXPERIMENT, FIRST_SEED = "settings", "dvc_experiment", "first_seed"
"""Tags of a run."""
MARK = "✓ "
"""Before the name of each task's recommended run."""
OVER_SEEDS = ("mean/", "sd/")
"""How the names of the metrics over seeds start."""
VIEW_TAG = "mlflow.sharedViewState.pcam"
"""The tag of the experiment in which MLflow's pages keep a saved view."""
VIEW_PAGE = "#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey=pcam"

_FIGURES = ("held_out/accuracy", "accuracy", "estimated_accuracy", "label_free/score")
"""The most trustworthy first."""
_PARAMETER_COLUMNS = 4
_NAME_COLUMN = "attributes.`Run Name`"

Values = Mapping[str, float]
FIRST = "first"
"""In the place of the changes, for the settings that the others are compared with."""
_SHOWN, _LONGEST_VALUE, _LONGEST_NAME = 3, 24, 250 - len(MARK)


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


def changes(parameters: Mapping[str, str], first: Mapping[str, str]) -> str:
    """Such as `training.lr=0.001, other target images`."""
    parts = [
        f"other {key.removeprefix('images.')} images"
        if key.startswith("images.")
        else f"{key}={_shortened(parameters.get(key, 'None'))}"
        for key in differing(parameters, first)
    ]
    more = [f"{len(parts) - _SHOWN} more"] * (len(parts) > _SHOWN)
    return ", ".join(parts[:_SHOWN] + more) or FIRST


def differing(parameters: Mapping[str, str], first: Mapping[str, str]) -> list[str]:
    keys = (parameters.keys() | first.keys()) - {"seed"}
    return sorted(key for key in keys if parameters.get(key) != first.get(key))


def run_name(run: Run, changed: str, taken: Collection[str]) -> str:
    """A number sets apart what the settings do not, such as a run of edited code."""
    name = run.title if changed == FIRST else run._replace(method=f"{run.method} [{changed}]").title
    names = (name if number == 1 else f"{name} #{number}" for number in count(1))
    accepted = (as_name(each, _LONGEST_NAME) for each in names)
    return next(each for each in accepted if each not in taken)


def _shortened(value: str) -> str:
    """Paths and hub names differ at their ends."""
    return value if len(value) <= _LONGEST_VALUE else "..." + value[3 - _LONGEST_VALUE :]
