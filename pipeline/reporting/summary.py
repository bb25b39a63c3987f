"""The results as text."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest

from ..store.remarks import contradiction, scope_remark, withheld_remark
from ..store.results import Result
from .results_table import legend, result_columns


def summary(results: Sequence[Result], notes: Sequence[str]) -> str:
    chosen = [result for result in results if result.recommended]
    remarks = [
        *legend(results),
        *_once_a_task(chosen, lambda r: [withheld_remark(r)]),
        *_once_a_task(results, lambda r: [scope_remark(r)]),
        *(f"{r.run.title}: {r.verdict.close_call}" for r in chosen if r.verdict.close_call),
    ]
    warnings = [
        *notes,
        *_once_a_task(results, lambda r: r.verdict.notes),
        *(f"{r.run.title}: {text}" for r in results for text in r.warnings),
        *filter(None, (contradiction(best, results) for best in chosen)),
    ]
    parts = [_table(results), remarks, [f"Warning: {text}" for text in dict.fromkeys(warnings)]]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _once_a_task(
    results: Sequence[Result], texts: Callable[[Result], Iterable[str | None]]
) -> list[str]:
    """With the task's name before each, if there are several."""
    several = len({result.run[:2] for result in results}) > 1
    named = (
        f"{result.run.source} to {result.run.target}: " * several + text
        for result in results
        for text in filter(None, texts(result))
    )
    return list(dict.fromkeys(named))


def _table(results: Sequence[Result]) -> list[str]:
    """A task or a seed that all rows share goes above them, to keep the table narrow."""
    places = {
        "task": [f"{result.run.source} to {result.run.target}" for result in results],
        "seed": [str(result.run.seed) for result in results],
    }
    shared = {name: cells[0] for name, cells in places.items() if len(set(cells)) == 1}
    columns = {name: cells for name, cells in places.items() if name not in shared}
    columns |= result_columns(results)
    columns["recommended"] = ["yes" * result.recommended for result in results]
    headings = [_wrapped(name, max(map(len, cells))) for name, cells in columns.items()]
    rows = [*zip_longest(*map(reversed, headings), fillvalue="")][::-1]
    rows += zip(*columns.values(), strict=True)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    title = ", ".join(f"{name} {value}" for name, value in shared.items())
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return [f"Results of {title}:" if title else "Results:", *lines]


def _wrapped(heading: str, width: int) -> list[str]:
    parts, width = heading.replace(" (", "\n(").splitlines(), max(width, len("class mean"))
    return [line for part in parts for line in textwrap.wrap(part, width, break_long_words=False)]
