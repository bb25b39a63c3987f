"""The report's templates. They escape all that they are given."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined


def render(template: str, path: Path, **values: Any) -> None:
    page = _environment().get_template(template).render(values)
    path.write_text(page, encoding="utf-8", errors="backslashreplace")


@cache
def _environment() -> Environment:
    return Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
