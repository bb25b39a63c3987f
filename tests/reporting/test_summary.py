"""What the terminal, the page, the files and MLflow say about results that are made by hand."""

import json
import re

import numpy as np
import pytest

from pcam.judging.scoring import score
from pcam.judging.wording import LABEL_A_SAMPLE
from pipeline.reporting import pages
from pipeline.reporting.paper_tables import class_accuracies, paper_tables
from pipeline.reporting.summary import summary
from pipeline.reporting.tables import write_metrics, write_results
from pipeline.store.layout import Run
from pipeline.store.plans import Comparability
from pipeline.store.results import Evaluation, Result, Verdict
from pipeline.tracking.publishing import description
from tests.workspaces import read_rows

METHODS = ("source_only", "pcam")
ESTIMATE = {"accuracy": 88, "low": 80, "high": 93}


def scores(right, wrong=0, rejected=0, missed=0):
    """Of one class in two, and of foreign images that are rejected or missed."""
    truth = np.repeat([0, 0, 2, 2], [right, wrong, rejected, missed])
    answers = np.repeat([0, 1, 2, 0], [right, wrong, rejected, missed])
    return score(truth, np.eye(3)[answers], 2)


def results(target=(None, None), held_out=(None, None), seed=0, verdict=(), **evaluation):
    """pcam is recommended."""
    label_free = {"score": 0.5, "cluster_agreement": 0.5, "reverse_validation": 0.5}
    decided = Verdict(
        recommended="pcam",
        reason="Its clusters.",
        scores=dict.fromkeys(METHODS, label_free),
        **{"warnings": dict.fromkeys(METHODS, ())} | dict(verdict),
    )
    evaluation |= {"classes": ["x", "y"], "rounds": {"accuracy": [1], "mean_class_accuracy": [1]}}
    return [
        Result(
            Run("a", "b", m, seed), None, Evaluation(target=t, held_out=h, **evaluation), decided
        )
        for m, t, h in zip(METHODS, target, held_out, strict=True)
    ]


@pytest.fixture
def shown(tmp_path, monkeypatch):
    """Gives the summary and the page."""
    monkeypatch.setattr(pages, "_figures", lambda result: "")
    monkeypatch.setattr(pages, "_provenance", lambda result: {"facts": {}, "parameters": ""})

    def show(made):
        tables = paper_tables(made, Comparability(name=None, unchanged=[]))
        pages.write_pages(tmp_path, made, tables, [])
        return summary(made, []), (tmp_path / "index.html").read_text()

    return show


def test_the_page_opens_with_the_model_its_estimate_and_the_next_steps(shown):
    text, page = shown(results(verdict={"estimates": dict.fromkeys(METHODS, ESTIMATE)}))
    assert text.count("88.0 (80.0 to 93.0)") == 2
    assert "9 of 10 tasks" in text
    assert not re.search("class mean|H-score|held-out|95%", text)
    assert max(map(len, text.splitlines())) <= 100
    order = [
        *(
            "Use pcam",
            "88.0% (80.0 to 93.0)",
            "9 of 10 tasks",
            "pcam predict out/models/a/b/pcam/0",
        ),
        *("--out labels.csv", "--target-labels labels.csv", "--random", "pcam evaluate", "Results"),
    ]
    assert sorted(order, key=page.index) == order


def test_a_sample_replaces_the_reason_for_no_estimate(shown):
    made = results([scores(22, 3)] * 2, from_sample=ESTIMATE, verdict={"withheld": "Label some."})
    for said in shown(made):
        assert "only if the sample was drawn at random" in said
        assert "Label some." not in said


def test_chosen_labels_are_not_said_to_speak_for_the_target(shown):
    made = results([scores(22, 3)] * 2, unlabelled=75, verdict={"withheld": "None. Label some."})
    for said in shown(made):
        assert "labelled images alone, and not of the other 75" in said
        assert "Label some." in said


def test_labels_are_not_asked_of_those_who_gave_them(shown):
    verdict = {"withheld": "There are no teachers. Label some."}
    for said in shown(results([scores(22, 3)] * 2, verdict=verdict)):
        assert said.count("There are no teachers.") == 1
        assert not re.search("Label some|--random", said)


def test_what_holds_for_all_models_and_seeds_is_said_once(shown):
    verdict = {"withheld": "Label some.", "notes": ["Odd <b>target."]}
    made = [each for seed in (0, 1) for each in results(seed=seed, verdict=verdict, given=30)]
    text, page = shown(made)
    for said in (text, page):
        assert [said.count(each) for each in ("Label some.", "Odd ", "30 target images")] == [1] * 3
    assert "Warning: Odd <b>target." in text
    assert "<b>" not in page
    assert "--out labels.csv" not in page
    assert description(made[0]).startswith("Label some.")
    assert description(made[0]).endswith(r"Warning: Odd \<b\>target.")


def test_foreign_images_give_both_accuracies_and_the_h_score(shown, tmp_path):
    made = results(
        [scores(22, 5, missed=23), scores(22, 5, rejected=23)],
        verdict={"estimates": {"pcam": ESTIMATE}},
    )
    text, page = shown(made)
    assert re.search(r"source_only +81.5 \(.+\) +81.5 +44.0 +0.0 ", text)
    assert "it is right on 90.0%, and its H-score is 89.8" in page
    assert "88.0% (80.0 to 93.0)" in description(made[1])
    write_results(tmp_path / "results.csv", made)
    assert [list(row.values())[8:] for row in read_rows(tmp_path / "results.csv")] == [
        ["", "", "", "0.00", "", "", ""],
        ["88.00", "80.00", "93.00", "89.80", "", "", ""],
    ]


def test_held_out_labels_alone_are_an_accuracy(shown, tmp_path):
    made = results(held_out=[scores(15, 5)] * 2)
    text, page = shown(made)
    assert "class mean" in text
    assert re.search(r"pcam +75.0 \(.+n=20\) +75.0 ", text)
    assert "75.0% of the 20 held-out images" in page
    assert not re.search("no accuracy|not known", page)
    write_metrics(tmp_path / "metrics.json", made)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["a_to_b"]["pcam"] == {"seed0": {"held_out/accuracy": 75}}


def test_the_box_answers_with_new_images_its_own_cost_and_the_best_small_model(shown, tmp_path):
    costs = [{"megabytes": 86, "milliseconds": 30}, {"megabytes": 718, "milliseconds": 500}]
    verdict = {
        "estimates": dict.fromkeys(METHODS, ESTIMATE),
        "costs": dict(zip(METHODS, costs, strict=True)),
        "best_small": "source_only",
        "warnings": {"source_only": [], "pcam": [f"It is uncertain.{LABEL_A_SAMPLE}"]},
        "audit": "8 labels look wrong.",
    }
    made = results([scores(99, 1)] * 2, [scores(14, 6), scores(15, 5)], verdict=verdict)
    text, page = shown(made)
    order = [
        *("75.0% of the 20 held-out", "99.0% of the 100 labelled target", "718.0 MB, and 500.0 ms"),
        *("small model is source_only, with 70.0%", "86.0 MB", "It is uncertain.", "8 labels look"),
    ]
    assert sorted(order, key=page.index) == order
    assert re.search(r"pcam +75.0 .+ 88.0 .+ 99.0", text)
    assert "random sample" not in text + page
    assert "random sample" in shown(results(verdict=verdict))[0]
    write_results(tmp_path / "results.csv", made)
    assert [*read_rows(tmp_path / "results.csv")[1].items()][-3:] == [
        *(("held_out_accuracy", "75.00"), ("megabytes", "718.00"), ("milliseconds", "500.00"))
    ]


def test_a_sample_of_a_students_own_target_is_lowered_by_its_gap_to_new_images():
    gaps = {"pcam": {"points": 6, "margin": 6}}
    plain, student = results([scores(22, 3)] * 2, from_sample=ESTIMATE, verdict={"gaps": gaps})
    assert dict(plain.estimate) == ESTIMATE
    assert dict(student.estimate) == pytest.approx(
        {"accuracy": 82, "low": 72, "high": 82 + 61**0.5}
    )


@pytest.mark.parametrize("split", ["target", "held_out"])
@pytest.mark.parametrize(
    ("other", "recommended", "contradicted"),
    [
        (scores(90, 10), scores(70, 30), True),
        (scores(9, 1), scores(7, 3), False),
        (scores(70, 30), scores(90, 10), False),
        (scores(99, 1, missed=80), scores(85, 15, rejected=80), False),
        (scores(85, 15, rejected=80), scores(99, 1, missed=80), True),
    ],
)
def test_labels_contradict_only_beyond_noise(shown, split, other, recommended, contradicted):
    for said in shown(results(**{split: (other, recommended)})):
        assert said.count("use out/models/a/b/source_only/0") == contradicted


def test_a_rejected_image_is_wrong_in_the_papers_tables():
    target = score(np.array([0, 0, 1]), np.eye(3)[[0, 2, 1]], 2)
    evaluation = Evaluation(classes=["x", "y"], target=target)
    assert class_accuracies(evaluation, "target") == {"x": 50, "y": 100}


@pytest.mark.parametrize(
    ("verdict", "said"),
    [
        (
            {"best_small": "source_only"},
            "held-out images, source_only gives up nothing against pcam",
        ),
        ({"best_small": "pcam"}, "The best small model is the recommended one, pcam."),
        (
            {"best_of_all": "source_only"},
            "held-out images, pcam gives up 5.0 points against source_",
        ),
    ],
)
def test_what_a_small_model_gives_up_is_said(verdict, said, shown):
    for text in shown(results(held_out=[scores(16, 4), scores(15, 5)], verdict=verdict)):
        assert said in text


def test_labels_never_point_to_a_model_beyond_the_budget(shown):
    made = results([scores(90, 10), scores(70, 30)], verdict={"over_budget": ["source_only"]})
    assert not any("contradict" in said for said in shown(made))
