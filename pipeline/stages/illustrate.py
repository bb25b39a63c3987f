"""Draws the figures of a task's runs, for its first seed."""

from ..reporting.figures.charts import confidence_charts, feature_charts, training_charts
from ..reporting.figures.class_charts import class_charts
from ..reporting.figures.galleries import galleries
from ..reporting.figures.lists import write_lists
from ..reporting.figures.outputs import RunOutputs, TaskOutputs
from ..reporting.markup import render
from ..store import layout
from ..store.stage import Stage


def run(stage: Stage, source: str, target: str) -> None:
    seed = stage.param("seeds")[0]
    for path in (layout.index(source), layout.index(target), layout.features(source, target, seed)):
        stage.input(path)
    baseline = layout.Run(source, target, layout.BASELINE, seed)
    task = TaskOutputs(baseline, stage.param("data.class_mapping"), stage.param("methods"))
    for method in stage.param("methods"):
        outputs = RunOutputs(baseline._replace(method=method), task)
        for path in (outputs.run.record, outputs.run.model, outputs.run.evaluation):
            stage.input(path)
        charts = [
            *confidence_charts(outputs.evaluation),
            *class_charts(outputs),
            *training_charts(outputs),
            *feature_charts(outputs),
        ]
        content = {
            "title": outputs.run.title,
            "charts": charts,
            "galleries": [*galleries(outputs)],
        }
        folder = layout.figures(source, target) / method
        folder.mkdir(parents=True, exist_ok=True)
        write_lists(folder, outputs)
        for chart in charts:
            (folder / f"{chart.name}.svg").write_bytes(chart.svg)
        for page in ("section.html", "figures.html"):  # for the report, and for MLflow
            render(f"{page}.jinja", folder / page, **content)
