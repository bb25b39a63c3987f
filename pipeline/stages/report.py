"""Gathers every run's results in reports/."""

from pcam.formats import read_json

from ..common import layout
from ..common.params import all_runs
from ..common.stage import Stage
from ..reporting.pages import write_pages
from ..reporting.paper_tables import paper_tables
from ..reporting.summary import summary
from ..reporting.tables import write_curves, write_details, write_metrics, write_results
from ..reporting.typesetting import write_tables
from ..results import read_results


def run(stage: Stage) -> None:
    results = read_results(all_runs({k: stage.param(k) for k in ("tasks", "methods", "seeds")}))
    notes = read_json(layout.NOTES)["notes"]
    write_results(layout.RESULTS, results)
    write_details(layout.REPORTS / "details.csv", results)
    write_metrics(layout.REPORTS / "metrics.json", results)
    write_curves(layout.REPORTS / "curves", results)
    tables = paper_tables(results, read_json(layout.BENCHMARK_PLAN))
    write_tables(layout.REPORTS / "tables", tables)
    write_pages(layout.REPORTS, results, tables, notes)
    text = summary(results, notes)
    (layout.REPORTS / "summary.txt").write_text(text + "\n", "utf-8", "backslashreplace")
    print(text)
