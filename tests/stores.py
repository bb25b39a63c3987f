"""A finished workspace, written without training, and the command line without a process."""

import logging
import os
from contextlib import chdir
from unittest.mock import patch

import numpy as np
import pytest

from pcam.files import write_json
from pcam.inputs.domain import index_domain
from pipeline.cli import main
from pipeline.store import layout
from pipeline.store.domains import Files, Images, Labels
from pipeline.store.results import EVALUATION_FILE, Evaluation, Verdict, Verdicts
from pipeline.store.runs import RUN_FILE, Predictions, RunRecord
from pipeline.store.tables import write_table

BASELINE, BEST = (layout.Run("a", "b", method, 0) for method in ("source_only", "pcam"))
PARAMS = """format_version: 1
tasks: [{source: a, target: b}]
methods: [source_only, pcam]
seeds: [0]
"""


def command(*arguments):
    """The command line takes the loggers over, so they are put back."""
    own = [logging.getLogger(name) for name in ("pcam", "pipeline")]
    with patch.dict(vars(own[0])), patch.dict(vars(own[1])):
        main([str(each) for each in arguments])


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        command(*arguments)
    assert stop.value.code == 2
    return capsys.readouterr().err


def write_store(folder, given=(), unknown=False):
    """Of the folders `a` and `b` beside it, with random predictions and no target labels."""
    folder.mkdir(exist_ok=True)
    with chdir(folder):
        layout.PARAMS.write_text(PARAMS)
        source, target = (_index(folder.parent / name) for name in "ab")
        write_table(Labels(layout.index("a")).file, {"label": source.labels})
        classes, count = sorted(set(source.labels)), len(target.images)
        for seed, run in enumerate((BASELINE, BEST)):
            _write_run(run, classes, given)
            random = np.random.default_rng(seed)
            columns = {
                "probabilities": random.dirichlet(np.ones(len(classes)), count),
                "features": random.normal(3, size=(count, 4)),
            }
            extra = {"unknown": random.random(count)} if unknown else {}
            write_table(Predictions(run.record).file, columns | extra)
        scores = {"score": 0, "cluster_agreement": 0, "reverse_validation": 0}
        methods = {run.method: scores for run in (BASELINE, BEST)}
        verdict = Verdict(recommended=BEST.method, reason="", scores=methods, warnings={})
        Verdicts(seeds={"0": verdict}).write(layout.verdict("a", "b"))
    return target.images


def _index(path):
    domain, index = index_domain([path], path.name, 0), layout.index(path.name)
    write_table(Images(index).file, {"sha256": [image.sha256 for image in domain.images]})
    paths = [os.fsencode(f"../{path.name}/{image.entry.name}") for image in domain.images]
    write_table(Files(index).file, {"path": paths})
    return domain


def _write_run(run, classes, given):
    provenance = {"weights_sha256": "", "data": {}, "versions": {}, "given_images": list(given)}
    card = {"classes": classes, "preprocessing": {"centre_crop": 1}, "provenance": provenance}
    write_json(run.model / "model.json", {"method": run.method, **card})
    RunRecord(fingerprint="", parameters={}, data={}, steps=0, kept=0).write(run.record / RUN_FILE)
    Evaluation(classes=classes, target=None).write(run.evaluation / EVALUATION_FILE)
