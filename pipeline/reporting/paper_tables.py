"""The results as the papers print them: a row for each method, over tasks or over classes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import mean, stdev
from typing import NamedTuple

from pcam.config.benchmarks import BENCHMARKS

from ..store.layout import Run
from ..store.plans import Comparability
from ..store.results import Evaluation, Result
from ..store.runs import Times
from .published import MEAN, PUBLISHED

CHANGED = "†"
RECOMMENDED = "recommended"

Figures = Callable[[Result], dict[str, float]]
_TIMES = {"Training (s)": "training_seconds", "Test (s)": "test_seconds"}
_TIMES_CAPTION = (
    "Seconds to adapt, and to predict the target, as means over tasks and seeds. Training includes "
    "the passes between rounds, but not the source model."
)


class Cell(NamedTuple):
    mean: float
    deviation: float | None = None
    """The sample standard deviation over seeds, where there are several."""


class Row(NamedTuple):
    method: str
    cells: dict[str, Cell]
    published: bool = False
    changed: bool = False

    @property
    def title(self) -> str:
        return self.method + CHANGED * self.changed + ", published" * self.published


class Table(NamedTuple):
    name: str
    caption: str
    columns: list[str]
    rows: list[Row]
    best: Callable[[list[float]], float] = max


def paper_tables(results: Sequence[Result], comparable: Comparability) -> list[Table]:
    """The headline table, then the oracle's. There are none without labels."""
    benchmark = BENCHMARKS.get(comparable.name or "")
    metric = benchmark.metric if benchmark else "accuracy"
    held_out = benchmark.held_out if benchmark else not any(r.evaluation.target for r in results)
    split = "held_out" if held_out else "target"
    scored = [result for result in results if getattr(result.evaluation, split)]
    tasks = list(dict.fromkeys(result.run[:2] for result in scored))
    by_class = bool(benchmark and benchmark.only_task) and len(tasks) == 1
    whole = benchmark is not None and set(tasks) == set(benchmark.tasks)
    what = metric.replace("_", " ").capitalize() + " on the held-out part" * (split != "target")

    def headline(result: Result) -> dict[str, float]:
        if by_class:
            return class_accuracies(result.evaluation, split)
        return {task_title(result): getattr(getattr(result.evaluation, split), metric)}

    def oracle(result: Result) -> dict[str, float]:
        return {task_title(result): max(getattr(result.evaluation.rounds, metric))}

    def table(name: str, caption: str, figures: Figures, chosen: Sequence[Result]) -> Table:
        rows = list(_rows(chosen, figures, comparable, whole))
        if any(cell.deviation is not None for row in rows for cell in row.cells.values()):
            caption += " Mean ± standard deviation over seeds."
        if any(row.published for row in rows):
            caption += " The authors' programs pick their checkpoint by target labels."
        if any(row.changed for row in rows):
            caption += f" {CHANGED} Not the preset's recipe or data, so not comparable."
        columns = [*dict.fromkeys(key for result in chosen for key in figures(result))]
        return Table(name, caption, columns + [MEAN] * (len(columns) > 1), rows)

    if not scored:
        return []
    tables = [table("results", f"{what} (%), chosen without target labels.", headline, scored)]
    if split == "target":
        caption = f"Oracle: {what.lower()} (%) of the round that target labels would pick."
        rows = table("oracle", caption + " No user could choose it.", oracle, scored)
        tables.append(rows._replace(rows=[row for row in rows.rows if row.method != RECOMMENDED]))
    return tables


def task_title(result: Result) -> str:
    return f"{result.run.source}→{result.run.target}"


def class_accuracies(evaluation: Evaluation, split: str) -> dict[str, float]:
    right, total = defaultdict[int, int](int), defaultdict[int, int](int)
    for true, predicted, count in getattr(evaluation, split).confusion:
        total[true] += count
        right[true] += count * (true == predicted)
    return {evaluation.classes[c]: 100 * right[c] / total[c] for c in sorted(total)}


def _rows(
    results: Sequence[Result], figures: Figures, comparable: Comparability, whole: bool
) -> Iterator[Row]:
    for method in dict.fromkeys(result.run.method for result in results):
        cells = _cells([result for result in results if result.run.method == method], figures)
        unchanged = method in comparable.unchanged
        yield Row(method, cells, changed=bool(comparable.name) and not unchanged)
        known = PUBLISHED[comparable.name or ""].get(method, {}) if unchanged else {}
        theirs = {k: Cell(v) for k, v in known.items() if k in cells and (whole or k != MEAN)}
        if whole and len(cells) == 2 and MEAN in known:  # one column, which is the mean
            theirs = dict.fromkeys(cells, Cell(known[MEAN]))
        if theirs:
            yield Row(method, theirs, published=True)
    yield Row(RECOMMENDED, _cells([result for result in results if result.recommended], figures))


def _cells(results: Sequence[Result], figures: Figures) -> dict[str, Cell]:
    """The mean's deviation is that of each seed's own mean."""
    by_seed: dict[int, dict[str, float]] = defaultdict(dict)
    for result in results:
        by_seed[result.run.seed] |= figures(result)
    columns = defaultdict(list)
    for values in by_seed.values():
        for column, value in (*values.items(), (MEAN, mean(values.values()))):
            columns[column].append(value)
    return {k: Cell(mean(v), stdev(v) if len(v) > 1 else None) for k, v in columns.items()}


def times_tables(runs: Iterable[Run]) -> list[Table]:
    """As Table 5 of the PCaM paper, or none if no run adapted a network."""
    by_method = defaultdict(list)
    for run in runs:
        if Times.file(run).exists():
            by_method[run.method].append(Times.read(Times.file(run)))
    rows = [
        Row(method, {k: Cell(mean(getattr(t, name) for t in times)) for k, name in _TIMES.items()})
        for method, times in by_method.items()
    ]
    return [Table("times", _TIMES_CAPTION, [*_TIMES], rows, best=min)] if rows else []
