"""The papers' methods on one task: `python -m benchmarks.papers SOURCE TARGET`.

SOURCE and TARGET are folders or lists, whose names start as the preset names their domains. Each
method runs without teachers. It needs neither DVC, Prefect, MLflow nor FAISS.
"""

import json
from argparse import ArgumentParser
from collections import defaultdict
from pathlib import Path
from statistics import mean, stdev
from tempfile import TemporaryDirectory

from pcam.config.recipes import resolve_recipes
from pcam.methods import BASELINE

from . import markdown
from .paper_runs import Outcome, PaperTask, add_setting_options, given_experiment


def table(found: list[Outcome]) -> str:
    def spread(values: list[float]) -> str:
        return f"{mean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")

    by_method = defaultdict(list)
    for outcome in found:
        by_method[outcome.method].append(outcome)
    rows = [
        (
            f"`{name}`",
            spread([run.accuracies[-1] for run in runs]),
            spread([max(run.accuracies) for run in runs]),
            f"{mean(run.box_areas[1] for run in runs):.2f}",
            f"{mean(run.training_seconds for run in runs):.0f} s",
            f"{mean(run.test_seconds for run in runs):.1f} s",
        )
        for name, runs in by_method.items()
    ]
    head = "Method", "Last round", "Oracle", "Foreground rate", "Training", "Test"
    return markdown.table(head, *rows)


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--methods", default="cdtrans,pcam,tvt,fftat")
    parser.add_argument("--keep", type=Path, help="a folder from which a later run goes on")
    add_setting_options(parser, "office31")
    given, found = parser.parse_args(arguments), []
    experiment, names = given_experiment(given), given.methods.split(",")
    resolve_recipes(experiment, names)  # refuses before the long work
    with TemporaryDirectory() as scratch:
        for seed in experiment.seeds:
            folder = given.keep or Path(scratch)
            task = PaperTask(experiment, given.source, given.target, seed, folder)
            for name in [BASELINE, *names]:
                found.append(task.outcome(name))
                print(json.dumps(found[-1]._asdict()), flush=True)
    print(table(found))


if __name__ == "__main__":
    main()
