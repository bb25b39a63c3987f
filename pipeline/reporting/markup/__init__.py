"""The report's templates. They escape all that they are given."""

import base64
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined


def render(
    template: str, path: Path, folder: Path = Path(__file__).parent, /, **values: Any
) -> None:
    page = _environment(folder).get_template(template).render(values)
    path.write_text(page, encoding="utf-8", errors="backslashreplace")


@cache
def _environment(folder: Path) -> Environment:
    return Environment(
        loader=FileSystemLoader(folder),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def data_address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
