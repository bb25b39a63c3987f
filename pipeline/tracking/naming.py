"""Run names that show how a run's settings differ from those that were tried first."""

from collections.abc import Collection, Mapping
from itertools import count

from ..store.layout import Run
from .accepted_text import as_name

FIRST = "first"
"""In the place of the changes, for the settings that the others are compared with."""
_SHOWN, _LONGEST_VALUE, _LONGEST_NAME = 3, 24, 250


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
