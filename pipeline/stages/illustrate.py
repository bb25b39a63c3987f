"""Draws the figures of a task's runs, for its first seed."""

from ..common import layout
from ..common.stage import Stage
from ..figures.charts import feature_charts, training_charts
from ..figures.class_charts import class_charts
from ..figures.evidence import Domains, Evidence
from ..figures.galleries import galleries
from ..markup import render


def run(stage: Stage, source: str, target: str) -> None:
    seed = stage.param("seeds")[0]
    for path in (layout.index(source), layout.index(target), layout.features(source, target, seed)):
        stage.input(path)
    baseline = layout.Run(source, target, layout.BASELINE, seed)
    domains = Domains(baseline, stage.param("data.class_mapping"))
    for method in stage.param("methods"):
        evidence = Evidence(baseline._replace(method=method), domains)
        stage.input(evidence.run.record)
        charts = [*training_charts(evidence), *feature_charts(evidence), *class_charts(evidence)]
        content = {
            "title": evidence.run.title,
            "charts": charts,
            "galleries": [*galleries(evidence)],
        }
        folder = layout.figures(source, target) / method
        folder.mkdir(parents=True, exist_ok=True)
        for chart in charts:
            (folder / f"{chart.name}.svg").write_bytes(chart.svg)
        for page in ("section.html", "figures.html"):  # for the report, and for MLflow
            render(f"{page}.jinja", folder / page, **content)
