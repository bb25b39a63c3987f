"""The table of runs that the terminal and the page share, and the results as text."""

import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest

from ..store.remarks import (
    contradiction,
    estimate_caveat,
    scope_remark,
    small_remark,
    withheld_remark,
)
from ..store.results import Result

_FOREIGN = (
    'Accuracy and class mean are over the images of the source\'s classes. "With foreign" also '
    "counts those of no source class, which are right only if called unknown. The H-score is the "
    "harmonic mean of the class mean and the share of those that are called unknown."
)
_LABEL_FREE = [
    "The label-free score is how well the answers agree with the target's own clusters, up to 1.",
    "It decides only without teachers, and is then 1 lower for a model that fails on the source.",
]


def summary(results: Sequence[Result], notes: Sequence[str]) -> str:
    chosen = [result for result in results if result.recommended]
    remarks = [
        *legend(results),
        *_once_a_task(chosen, lambda r: [withheld_remark(r)]),
        *_once_a_task(results, lambda r: [scope_remark(r)]),
        *_once_a_task(chosen, lambda r: [small_remark(r, results), r.verdict.audit]),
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


def accuracy_text(metrics: Mapping[str, float], prefix: str = "") -> str:
    if f"{prefix}accuracy" not in metrics:
        return ""
    value, low, high = (metrics[f"{prefix}accuracy{end}"] for end in ("", "_low", "_high"))
    return f"{value:.1f} ({low:.1f} to {high:.1f}, n={metrics[f'{prefix}images']})"


def result_columns(results: Sequence[Result]) -> dict[str, list[str]]:
    """Each heading with a cell for each run. Columns that would be empty are left out."""
    rows = [_cells(result) for result in results]
    columns = {heading: [row[heading] for row in rows] for heading in rows[0]}
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def legend(results: Sequence[Result]) -> list[str]:
    notes = [*dict.fromkeys(estimate_caveat(result) for result in results if result.estimate)]
    foreign = any(name.endswith("h_score") for result in results for name in result.metrics)
    return notes + [_FOREIGN] * foreign + _LABEL_FREE


def _cells(result: Result) -> dict[str, str]:
    metrics = result.metrics

    def figure(name: str, digits: int = 1) -> str:
        return f"{metrics[name]:.{digits}f}" if name in metrics else ""

    def measured(prefix: str, part: str) -> dict[str, str]:
        return {
            f"{part}accuracy (95% interval)": accuracy_text(metrics, prefix),
            f"{part}class mean": figure(f"{prefix}mean_class_accuracy"),
            f"{part}with foreign": figure(f"{prefix}accuracy_of_all"),
            f"{part}H-score": figure(f"{prefix}h_score"),
        }

    estimates = {"estimate (new images)": "", "estimate (sample)": ""}
    if found := result.estimate:
        kind = "sample" if result.evaluation.from_sample else "new images"
        estimates[f"estimate ({kind})"] = (
            f"{found.accuracy:.1f} ({found.low:.1f} to {found.high:.1f})"
        )
    cells = {"method": result.run.method} | measured("held_out/", "held-out ")
    cells |= estimates | measured("", "")
    return cells | {
        "label-free score": figure("label_free/score", 3),
        "MB": figure("cost/megabytes"),
        "ms an image": figure("cost/milliseconds"),
    }
