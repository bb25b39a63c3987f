"""The base of all settings, and errors that name the setting at fault."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pcam.errors import UserError

Fraction = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


S = TypeVar("S", bound=Settings)


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the nearest right one."""
    names = sorted(valid)
    nearest = get_close_matches(name, names, n=1, cutoff=0.5)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if nested else value
    return merged


def parse(kind: type[S], values: Any, where: str = "") -> S:
    """Validate `values`, which the user wrote under the dotted key `where`."""
    try:
        return kind.model_validate({} if values is None else values)
    except ValidationError as error:
        problems = [_explain(kind, problem, where) for problem in error.errors()]
        raise UserError("\n".join(problems)) from None


def _explain(kind: type[Settings], problem: Mapping[str, Any], where: str) -> str:
    location = [str(part) for part in problem["loc"] if part != "[key]"]
    key = ".".join(filter(None, [where, *location]))
    if problem["type"] == "extra_forbidden":
        return f"Unknown setting '{key}'. {suggest(location[-1], _names_at(kind, location[:-1]))}"
    if problem["type"] == "missing":
        return f"The setting '{key}' is missing. Add it."
    if problem["type"] == "value_error":
        return f"{key + ': ' if key else ''}{problem['ctx']['error']}"
    return f"The setting '{key}' cannot be {problem['input']!r}. {problem['msg']}."


def _names_at(kind: type[Settings], location: list[str]) -> Iterable[str]:
    for part in location:
        if part in kind.model_fields:
            annotation = kind.model_fields[part].annotation
            for inner in (annotation, *get_args(annotation)):
                if isinstance(inner, type) and issubclass(inner, Settings):
                    kind = inner
    return kind.model_fields
