"""The gain from 30 suggested labels: `python -m benchmarks.labelling DIR OTHER_DIR`.

DIR is a finished workspace of `benchmarks.accuracy`. The data sets' own labels stand in for the
user's, and the runs that train on them are cached in OTHER_DIR. If DIR has `unknown: true`, images
of no source class are labelled as unknown, and the figures are H-scores.
"""

import csv
import os
import subprocess
import sys
from argparse import ArgumentParser
from contextlib import chdir
from pathlib import Path

import numpy as np

from pcam.judging.scoring import UNLABELLED, score, true_numbers
from pcam.unknown import UNKNOWN
from pipeline.reporting.tables import write_csv
from pipeline.store import layout
from pipeline.store.domains import Files, Images, Labels
from pipeline.store.params import all_runs, read_params
from pipeline.store.results import Result, read_results
from pipeline.store.runs import ModelFacts, Predictions


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("first", metavar="DIR", type=lambda text: Path(text).absolute())
    parser.add_argument("second", metavar="OTHER_DIR", type=lambda text: Path(text).absolute())
    parser.add_argument("--targets", default="amazon,nwpu")
    parser.add_argument("--methods", default="teacher,pcam,fftat")
    given = parser.parse_args()
    targets = given.targets.split(",")
    lines = [_measure(given.first, given.second, name, given.methods) for name in targets]
    print("| Task | Model | Before | After | Gain |\n|---|---|---|---|---|")
    print("\n".join(line for each in lines for line in each))


def _measure(first: Path, second: Path, target: str, methods: str) -> list[str]:
    labels, workspace = second / f"{target}.csv", second / target
    with chdir(first):
        params = read_params()
        before = read_results(run for run in all_runs(params) if run.target == target)
        if not labels.exists():
            _suggest_and_label(target, before[0].evaluation.classes, labels)
    source = before[0].run.source
    paths = [f"--source={params['domains'][source]}", f"--target={params['domains'][target]}"]
    _pcam(
        "run",
        workspace,
        *paths,
        "--preset=cpu",
        f"--methods={methods}",
        f"--target-labels={labels}",
        *(["--unknown"] if params.get("unknown") else []),
    )
    with chdir(workspace):
        results = read_results(all_runs(read_params()))
        given = ModelFacts.of(results[0].run.model).provenance.given_images
        after = _figures(results, given)
    with chdir(first):
        return [
            f"| {source} to {target} | {name} | {old:.1f} | {after[name]:.1f} | "
            f"{after[name] - old:.1f} |"
            for name, old in _figures(before, given).items()
            if name in after
        ]


def _suggest_and_label(target: str, classes: list[str], file: Path) -> None:
    empty, index = file.with_suffix(".empty.csv"), layout.index(target)
    file.parent.mkdir(parents=True, exist_ok=True)
    _pcam("suggest", ".", f"--target={target}", f"--out={empty}")
    paths = (Path(os.fsdecode(path)).resolve() for path in Files(index).path)
    labels = (each if each in classes else UNKNOWN for each in Labels(index).label)
    truth = dict(zip(paths, labels, strict=True))
    with empty.open(newline="", encoding="utf-8") as opened:
        chosen = [(file.parent / row["path"]).resolve() for row in csv.DictReader(opened)]
    write_csv(file, ("path", "label"), [(path, truth[path]) for path in chosen])


def _figures(results: list[Result], given: list[str]) -> dict[str, float]:
    """On the images that were not given, before as well as after."""
    found = {}
    for result in results:
        run, index = result.run, layout.index(result.run.target)
        classes = result.evaluation.classes
        truth = true_numbers(list(Labels(index).label), classes, {})
        truth[np.isin(Images(index).sha256, given)] = UNLABELLED
        scores = score(truth, Predictions(run.record).answer_probabilities(), len(classes))
        assert scores is not None
        found[f"`{run.method}`"] = scores.foreign.h_score if scores.foreign else scores.accuracy
    best = next(result.run.method for result in results if result.recommended)
    return found | {"Recommended": found[f"`{best}`"]}


def _pcam(*arguments: object) -> None:
    command = [sys.executable, "-P", "-m", "pcam_pipeline.cli", *map(str, arguments)]
    subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
