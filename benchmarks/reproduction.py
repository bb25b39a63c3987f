"""CDTrans's DeiT-S rows on Office-31, beside the published ones.

`PCAM_DATA=FOLDER python -m benchmarks.reproduction DIR` trains the three source models of the
`office31-small` preset, and adapts on the chosen tasks. Run it again with the same DIR to go on.
"""

import os
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import mean

from pcam.config.recipes import resolve_recipes
from pcam.methods import BASELINE
from pipeline.reporting.published import MEAN, PUBLISHED

from . import markdown
from .paper_runs import Outcome, PaperTask, add_setting_options, given_experiment

_PRESET = "office31-small"
_PUBLISHED = PUBLISHED[_PRESET]
_TASKS = [column for column in _PUBLISHED[BASELINE] if column != MEAN]

Found = Mapping[str, Mapping[str, Outcome]]
"""By method and task."""


def accuracies(found: Found) -> str:
    def rows() -> Iterator[list[str]]:
        for name, of_task in found.items():
            ours = {task: outcome.accuracies[-1] for task, outcome in of_task.items()}
            ours |= {MEAN: mean(ours.values())} if len(ours) == len(_TASKS) else {}
            for title, row in ((f"`{name}`", ours), (f"`{name}`, published", _PUBLISHED.get(name))):
                if row:
                    yield [title, *(f"{row[c]:.1f}" if c in row else "" for c in [*_TASKS, MEAN])]

    return markdown.table(
        ["Method", *(task.replace("→", " to ") for task in _TASKS), MEAN], *rows()
    )


def adaptations(found: Found) -> str:
    rows = [
        [
            f"`{name}`, {task.replace('→', ' to ')}",
            ", ".join(f"{each:.1f}" for each in outcome.accuracies),
            f"{outcome.accuracies[-1] - found[BASELINE][task].accuracies[-1]:+.1f}",
            *(f"{area:.2f}" for area in outcome.box_areas),
            f"{outcome.training_seconds / 60:.0f}",
        ]
        for name, of_task in found.items()
        for task, outcome in of_task.items()
        if name != BASELINE
    ]
    head = "Run", "After each round", "Gain", "Source's boxes", "Target's boxes", "Minutes"
    return markdown.table(head, *rows)


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    tasks = [task.replace("→", ":") for task in _TASKS]
    parser.add_argument("--adapt", nargs="*", choices=tasks, default=["dslr:amazon"])
    parser.add_argument("--methods", default="cdtrans,pcam")
    add_setting_options(parser, _PRESET)
    given = parser.parse_args(arguments)
    if "PCAM_DATA" not in os.environ:
        parser.error("Set PCAM_DATA to the folder that holds office31/amazon and the others.")
    experiment, names = given_experiment(given), given.methods.split(",")
    resolve_recipes(experiment, names)  # refuses before the long work
    found: dict[str, dict[str, Outcome]] = {}
    for column, option in zip(_TASKS, tasks, strict=True):
        source, target = (Path(os.environ["PCAM_DATA"], "office31", d) for d in column.split("→"))
        task = PaperTask(experiment, source, target, experiment.seeds[0], given.folder)
        for name in [BASELINE, *(names if option in given.adapt else [])]:
            found.setdefault(name, {})[column] = task.outcome(name)
    print(accuracies(found), adaptations(found), sep="\n\n")


if __name__ == "__main__":
    main()
