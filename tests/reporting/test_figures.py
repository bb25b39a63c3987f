"""The figures of a run whose records are made by hand, with foreign images and given labels."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pcam.judging.scoring import score
from pipeline.reporting.figures.charts import confidence_charts
from pipeline.reporting.figures.class_charts import class_charts, class_means
from pipeline.reporting.figures.galleries import galleries, groups_of
from pipeline.reporting.figures.outputs import RunOutputs, TaskOutputs
from pipeline.reporting.markup import render
from pipeline.store import layout
from pipeline.store.domains import Files, Images, Labels
from pipeline.store.features import FirstLabels, Pairs, SourceFeatures, TargetFeatures
from pipeline.store.results import EVALUATION_FILE, Evaluation
from pipeline.store.runs import ModelFacts, Predictions
from pipeline.store.tables import write_table

CLASSES = ["can", "jar"]
KINDS = np.repeat([0, 1, 2, 3], [6, 6, 5, 3])
LABELS = np.array([*CLASSES, "<b>shoe", "toy"])[KINDS].tolist()
NAMES = [f"{label}/{row}.png" for row, label in enumerate(LABELS)]


def put(table, **columns):
    write_table(table.file, columns)


def outputs_of(rejected=None, suspected=None):
    """Image 0 is answered wrongly, and was given for training."""
    run, rows = layout.Run("a", "b", layout.BASELINE, 0), np.arange(len(KINDS))
    Image.new("RGB", (8, 8)).save("image.png")
    paths = [os.fsencode("image.png")] * len(rows)
    put(Files(layout.index("a")), path=paths[:2], name=["unlabelled.png", "studio.png"])
    put(Files(layout.index("b")), path=paths, name=NAMES)
    put(Labels(layout.index("b")), label=LABELS)
    put(Images(layout.index("a")), sha256=["unlabelled", "studio"])
    put(Images(layout.index("b")), sha256=list(map(str, rows)))
    put(SourceFeatures(layout.features("a", "b", 0)), row=[1], label=[0])
    put(TargetFeatures(layout.features("a", "b", 0)), reference=np.eye(4)[KINDS])
    put(Pairs(run.pairs), source=[0], target=[19], similarity=[0.5], kept=[False])
    put(FirstLabels(run.pairs), label=np.where(KINDS < 2, KINDS, -1))
    unknown = np.full(len(rows), np.nan) if rejected is None else 0.6 * np.isin(rows, rejected)
    probabilities = np.eye(2)[np.where(rows == 0, 1, KINDS % 2)]
    put(Predictions(run.record), probabilities=probabilities, unknown=unknown)
    if suspected is not None:
        foreign = np.isin(rows, suspected)
        others = dict.fromkeys(("labels", "dissent", "doubt"), rows % 2)
        # As a release without the stage `label` stored them.
        stored = others | {"foreign": foreign, "probabilities": probabilities}
        write_table(run.record / "beliefs.parquet", stored)
    truth = np.where(rows == 0, -1, KINDS.clip(max=2))
    target = score(truth, Predictions(run.record).answer_probabilities(), 2)
    Evaluation(classes=CLASSES, target=target).write(run.evaluation / EVALUATION_FILE)
    provenance = {"weights_sha256": "", "data": {}, "versions": {}, "given_images": ["0"]}
    facts = ModelFacts(
        method=run.method, classes=CLASSES, preprocessing={"centre_crop": 1}, provenance=provenance
    )
    facts.write(run.model / "model.json")
    return RunOutputs(run, TaskOutputs(run, {}, [run.method]))


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def groups(outputs):
    cards = (card for gallery in galleries(outputs) for card in gallery.cards)
    return {
        card.caption: {name.partition("/")[0] for name in card.names}
        for card in cards
        if card.caption.startswith("Group")
    }


def test_the_figures_count_as_the_scores_do():
    outputs = outputs_of(rejected=[1, *range(12, 20)])
    means = class_means(outputs.predicted == outputs.truth, outputs.truth, 2)
    assert means.tolist() == [80, 100]
    assert means.mean() == pytest.approx(outputs.evaluation.target.mean_class_accuracy)
    named = {chart.name: b"(unknown)" in chart.svg for chart in class_charts(outputs)}
    assert named == {"class_accuracy": False, "confusion": True, "class_shares": True}


def test_foreign_images_are_grouped():
    expected = {"Group 1: 5 images": {"<b>shoe"}, "Group 2: 3 images": {"toy"}}
    assert groups(outputs_of()) == {}
    assert groups(outputs_of(rejected=range(12, 20))) == expected
    assert groups(outputs_of(suspected=range(12, 20))) == expected
    assert groups(outputs_of(suspected=[19])) == {}
    assert groups(outputs_of(rejected=[], suspected=range(12, 20))) == {}


@pytest.mark.parametrize("count", [1, 30])
def test_identical_images_make_one_group(count):
    assert [len(group) for group in groups_of(np.ones((count, 4)))] == [count]


def test_every_image_has_its_file_name():
    shown = list(galleries(outputs_of(rejected=[1, 12])))
    render("section.html.jinja", Path("section.html"), charts=[], galleries=shown)
    page = Path("section.html").read_text()
    names = re.findall('class="file">(.+?)<', page)
    assert len(names) == page.count("<img")
    assert {"studio.png", "toy/19.png", "&lt;b&gt;shoe/12.png"} <= set(names)
    for caption in ("(unknown), 60%, truly can", "can and (unknown), cosine"):
        assert caption in page


def test_confidence_is_charted_from_held_out_labels_if_need_be():
    scores = outputs_of().evaluation.target
    charts = list(confidence_charts(Evaluation(classes=CLASSES, target=None, held_out=scores)))
    assert [chart.name for chart in charts] == ["reliability", "coverage"]
    assert all("11 held-out images, without those" in chart.note for chart in charts)
    assert not list(confidence_charts(Evaluation(classes=CLASSES, target=None)))
