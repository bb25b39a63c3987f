"""reports/index.html, and a page for each task. Each is self-contained."""

import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..store import layout, remarks
from ..store.results import Result
from ..store.runs import ModelFacts
from .markup import render
from .paper_tables import Table, task_title
from .summary import accuracy_text, legend, result_columns
from .typesetting import cell_text, grid

_MOST_SECTIONS_ON_ONE_PAGE = 12
_MOST_COLUMNS = 13


class Task(NamedTuple):
    source: str
    target: str
    results: list[Result]

    @property
    def page(self) -> str:
        return f"tasks/{self.source}.{self.target}.html"

    @property
    def seeds(self) -> int:
        return len({result.run.seed for result in self.results})

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(text for each in self.results for text in each.verdict.notes))

    @property
    def warned(self) -> list[str]:
        """What the task's page has warnings on."""
        chosen = (result for result in self.results if result.recommended)
        contradicted = any(remarks.contradiction(best, self.results) for best in chosen)
        methods = dict.fromkeys(result.run.method for result in self.results if result.warnings)
        return ["the target"] * bool(self.notes) + ["the choice"] * contradicted + [*methods]

    @property
    def illustrated(self) -> list[Result]:
        """The first seed's, the recommended one first."""
        first = [result for result in self.results if result.run.seed == self.results[0].run.seed]
        return sorted(first, key=lambda result: not result.recommended)


def write_pages(
    folder: Path, results: Sequence[Result], tables: Sequence[Table], notes: Sequence[str]
) -> None:
    grouped = defaultdict(list)
    for result in results:
        grouped[result.run[:2]].append(result)
    tasks = [Task(source, target, each) for (source, target), each in grouped.items()]
    helpers = {
        "accuracy_text": accuracy_text,
        "contradiction": remarks.contradiction,
        "accuracy_remarks": remarks.accuracy_remarks,
        "cost_remark": remarks.cost_remark,
        "lists": partial(_lists, folder),
        "small_remark": remarks.small_remark,
        "figures": _figures,
        "scope_remark": remarks.scope_remark,
        "legend": legend,
        "provenance": _provenance,
        "result_columns": result_columns,
    }
    (folder / "tasks").mkdir(parents=True, exist_ok=True)
    for task in tasks:
        render("task.html.jinja", folder / task.page, task=task, beside="", **helpers)
    render(
        "index.html.jinja",
        folder / "index.html",
        tasks=tasks,
        beside="tasks/",
        inline=sum(len(task.illustrated) for task in tasks) <= _MOST_SECTIONS_ON_ONE_PAGE
        or len(tasks) == 1,
        notes=notes,
        any_labels=any(r.evaluation.target or r.evaluation.held_out for r in results),
        tables=[(table, _upright(grid(table))) for table in tables],
        matrices=_matrices(tasks, tables[0]) if tables and len(tasks) > 1 else {},
        **helpers,
    )


def _upright(rows: list[list[str]]) -> list[list[str]]:
    """A screen has room for many rows, and not for many columns."""
    return rows if len(rows[0]) <= _MOST_COLUMNS + 1 else [[*r] for r in zip(*rows, strict=True)]


def _matrices(tasks: Sequence[Task], table: Table) -> dict[str, list[list[str]]]:
    """For each method, a row for each source and a column for each target."""
    titles = {task[:2]: task_title(task.results[0]) for task in tasks}
    sources, targets = (sorted(set(names)) for names in zip(*titles, strict=True))
    return {
        row.title: [
            ["from ↓ to →", *targets],
            *(
                [s, *(cell_text(row.cells.get(titles.get((s, t), ""))) for t in targets)]
                for s in sources
            ),
        ]
        for row in reversed(table.rows)
        if not row.published
    }


def _figures(result: Result) -> str:
    run = result.run
    return (layout.figures(run.source, run.target) / run.method / "section.html").read_text("utf-8")


def _lists(folder: Path, result: Result) -> dict[str, str]:
    """Puts a model's lists of images beside its task's page, and gives each one's file name."""
    run, names = result.run, {}
    for file in sorted((layout.figures(run.source, run.target) / run.method).glob("*.csv")):
        names[file.stem] = f"{run.source}.{run.target}.{file.name}"
        shutil.copyfile(file, folder / "tasks" / names[file.stem])
    return names


def _provenance(result: Result) -> dict[str, Any]:
    known = ModelFacts.of(result.run.model).provenance
    facts = {
        "Model": result.run.model.as_posix(),
        "Weights, SHA-256": known.weights_sha256,
        **{f"Hash of the {role}'s images": value for role, value in known.data.items()},
        "Hash of settings, code and inputs": result.record.fingerprint,
        "Versions": ", ".join(f"{name} {value}" for name, value in known.versions.items()),
        "Kept step": f"{result.record.kept} of {result.record.steps}",
        "MLflow run, to search for": f"tags.`pcam.key` = '{result.key}'",
    }
    return {"facts": facts, "parameters": json.dumps(result.record.parameters, indent=1)}
