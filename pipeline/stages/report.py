"""Gathers every run's results in reports/."""

import os
from pathlib import Path

from ..process.reproducing import CALLER_SHOWS_RESULTS
from ..reporting.pages import write_pages
from ..reporting.paper_tables import paper_tables, times_tables
from ..reporting.summary import summary
from ..reporting.tables import write_curves, write_details, write_metrics, write_results
from ..reporting.typesetting import write_tables
from ..store import layout
from ..store.domains import Notes
from ..store.params import all_runs
from ..store.plans import Comparability
from ..store.recommended import keep_last_good
from ..store.results import read_results
from ..store.stage import Stage


def run(stage: Stage) -> None:
    results = read_results(all_runs({k: stage.param(k) for k in ("tasks", "methods", "seeds")}))
    notes = Notes.read(layout.NOTES).notes
    write_results(layout.RESULTS, results)
    write_details(layout.REPORTS / "details.csv", results)
    write_metrics(layout.REPORTS / "metrics.json", results)
    write_curves(layout.REPORTS / "curves", results)
    tables = paper_tables(results, Comparability.read(layout.BENCHMARK_PLAN))
    write_tables(layout.REPORTS / "tables", tables + times_tables(each.run for each in results))
    write_pages(layout.REPORTS, results, tables, notes)
    text = summary(results, notes)
    (layout.REPORTS / "summary.txt").write_text(text + "\n", "utf-8", "backslashreplace")
    keep_last_good(Path())
    if CALLER_SHOWS_RESULTS not in os.environ:
        print(text)
