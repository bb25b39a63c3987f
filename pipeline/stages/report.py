"""Gathers every run's results in reports/."""

from pcam.formats import read_json

from ..common import layout
from ..common.params import all_runs
from ..common.stage import Stage
from ..reporting.page import write_page
from ..reporting.summary import summary
from ..reporting.tables import write_curves, write_details, write_metrics, write_results
from ..results import read_results


def run(stage: Stage) -> None:
    results = read_results(all_runs({k: stage.param(k) for k in ("tasks", "methods", "seeds")}))
    notes = read_json(layout.NOTES)["notes"]
    write_results(layout.RESULTS, results)
    write_details(layout.REPORTS / "details.csv", results)
    write_metrics(layout.REPORTS / "metrics.json", results)
    write_curves(layout.REPORTS / "curves", results)
    write_page(layout.REPORTS / "index.html", results, notes)
    text = summary(results, notes)
    (layout.REPORTS / "summary.txt").write_text(text + "\n", "utf-8", "backslashreplace")
    print(text)
