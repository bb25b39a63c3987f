"""reports/index.html, one self-contained page."""

from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..results import Result
from .summary import result_rows


def write_page(path: Path, results: Sequence[Result], notes: Sequence[str]) -> None:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("index.html.jinja").render(
        results=results, rows=result_rows(results), notes=notes
    )
    path.write_text(page, encoding="utf-8", errors="backslashreplace")
