"""`pcam evaluate`, and the optional columns of `pcam predict`."""

import csv
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, recall_score

import pcam
from pcam.hashing import file_hash
from pcam.judging.seen_images import GIVEN_IMAGES
from pcam.model import Classifier, UnknownHead, load
from tests.stores import command, refusal
from tests.toy import COLOURS, toy_classifier, toy_method, write_domain
from tests.workspaces import read_rows, small_settings


@pytest.fixture(autouse=True)
def paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_domain(Path("b"), 1)


def save_model(unknown=False, **changes):
    """Its head is centred on the images, so that it gives every answer to some."""
    plain = toy_classifier(toy_method("source_only"), "source_only")
    found = plain.predict(sorted(Path("b").rglob("*.png")))
    with torch.no_grad():
        logits = torch.tensor([list(each.probabilities.values()) for each in found]).log()
        plain.method.vit.head.bias -= logits.mean(dim=0)
    if unknown:
        bias = np.median((logits - logits.mean(dim=0)).log_softmax(dim=1).amax(dim=1))
        changes["unknown"] = UnknownHead(weight=[0.0] * 16, bias=float(bias))
    Classifier(plain.method, plain.card.model_copy(update=changes)).save("model")
    return load("model")


def write_labels(paths, labels):
    with Path("labels.csv").open("w", newline="") as file:
        rows = ([path, label, "red"] for path, label in zip(paths, labels, strict=False))
        csv.writer(file).writerows([["path", "label", "guess"], *rows])


def evaluate(capsys, path):
    command("evaluate", "model", path, "--json", "--batch-size", 4)
    found = json.loads(capsys.readouterr().out)
    command("evaluate", "model", path)
    return found, capsys.readouterr().out


def test_the_figures_are_scikit_learns(paths, capsys):
    for path in paths[:2]:
        path.unlink()
    predictions = save_model().predict(paths[2:])
    truth, answers = [p.parent.name for p in paths[2:]], [each.label for each in predictions]
    right, said = np.equal(truth, answers), np.array([each.confidence for each in predictions])
    interval = binomtest(right.sum(), 16).proportion_ci(method="wilson")
    gaps = [(said - right)[np.floor(10 * said) == tenth].sum() for tenth in range(10)]
    expected = {
        "accuracy": accuracy_score(truth, answers),
        "mean_class_accuracy": recall_score(truth, answers, average="macro"),
        "accuracy_low": interval.low,
        "accuracy_high": interval.high,
        "calibration_error": np.abs(gaps).sum() / 16,
    }
    found, text = evaluate(capsys, "b")
    assert {name: found[name] / 100 for name in expected} == pytest.approx(expected, abs=1e-5)
    mistakes = Counter(pair for pair in zip(truth, answers, strict=True) if pair[0] != pair[1])
    assert {(c["label"], c["answer"]): c["images"] for c in found["confusions"]} == mistakes
    (label, answer), count = mistakes.most_common()[0]
    assert found["confusions"][0]["images"] == count
    assert f"{label} taken for {answer}: {count}" in text
    assert f"Accuracy: {100 * right.mean():.1f}% on 16 images (95%" in text
    assert (found["h_score"], "H-score" in text) == (None, False)


@pytest.mark.parametrize("unknown", [False, True])
def test_images_of_no_class_give_both_accuracies_and_the_h_score(unknown, paths, capsys):
    answers = np.array([each.label for each in save_model(unknown).predict(paths)])
    known = np.arange(18) % 2 == 0
    truth = np.where(known, [path.parent.name for path in paths], "(unknown)")
    write_labels(paths, [*truth[:-1], "gren"])
    right = answers == truth
    mean, rejected = (
        np.mean([right[truth == name].mean() for name in COLOURS]),
        right[~known].mean(),
    )
    assert (rejected > 0) == unknown
    found, text = evaluate(capsys, "labels.csv")
    assert [found[name] / 100 for name in ("accuracy", "accuracy_of_all", "h_score")] == (
        pytest.approx([right[known].mean(), right.mean(), 2 * mean * rejected / (mean + rejected)])
    )
    assert found["foreign_labels"] == {"(unknown)": 8, "gren": 1}
    assert "gren: 1" in text
    assert ("cannot answer (unknown)" in text) != unknown


def test_what_is_left_out_is_counted_and_shifts_no_label(paths, capsys):
    given = {GIVEN_IMAGES: [file_hash(path) for path in paths[:3]]}
    model = save_model(classes=["=1+1", "-x", "'tis"], provenance=given)
    cells = {"=1+1": "'=1+1", "-x": "'-x", "'tis": "'tis"}
    labels = [cells[each.label] for each in model.predict(paths)]
    write_labels(paths, ["wrong"] * 3 + ["", ""] + labels[5:])
    paths[7].write_bytes(b"")
    found, text = evaluate(capsys, "labels.csv")
    assert (found["images"], found["accuracy"], found["foreign_images"]) == (12, 100, 0)
    assert found["left_out"] == {
        "unlabelled": 2,
        "trained_on": 3,
        "source_copies": 0,
        "unreadable": 1,
    }
    assert "3 images whose labels the model was trained on" in text


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["", ""], "holds no labelled image"),
        (["cat", "(unknown)"], "It has '(unknown)', 'cat', and the model has 'blue'"),
        (["red", ""], "1 image whose labels the model was trained on"),
        (["red", "cat"], "no image of the model's classes left"),
    ],
)
def test_nothing_to_score_is_explained(labels, message, paths, capsys):
    save_model(provenance={GIVEN_IMAGES: [file_hash(paths[0])]})
    write_labels(paths, labels)
    assert message in refusal(capsys, "evaluate", "model", "labels.csv")


@pytest.mark.parametrize("unknown", [False, True])
def test_predict_adds_columns_that_no_class_name_can_disturb(unknown):
    classes = ["label", "unknown", "=1+1"]
    model, last = save_model(unknown, classes=classes), ["unknown"] * unknown
    command("predict", "model", "b", "--out", "plain.csv")
    assert list(read_rows(Path("plain.csv"))[0]) == ["path", "label", "confidence", *last]
    command("predict", "model", "b", "--out", "all.csv", "--probabilities", "--boxes")
    rows, added = read_rows(Path("all.csv")), [f"probability_{name}" for name in classes] + last
    assert list(rows[0])[3:] == ["left", "top", "right", "bottom", *added]
    expected = [
        list(each.probabilities.values()) for each in model.predict(f"b/{r['path']}" for r in rows)
    ]
    np.testing.assert_allclose(
        [[float(row[n]) for n in added] for row in rows], expected, atol=1e-5
    )


def test_predict_reads_the_chosen_column_of_paths(paths):
    save_model()
    Path("two.csv").write_text(f"path,crop\n{paths[0]},{paths[1]}\n")
    command("predict", "model", "two.csv", "--path-column", "crop", "--out", "out.csv")
    assert [row["path"] for row in read_rows(Path("out.csv"))] == [str(paths[1])]


def test_copies_of_source_images_are_left_out_and_counted(paths, capsys):
    source = write_domain(Path("a"), 0)
    pcam.adapt("a", "b", "source_only", settings=small_settings()).save("model")
    before, _ = evaluate(capsys, "b")
    for path in source[::4]:
        shutil.copy(path, Path("b", path.parent.name, f"copy of {path.name}"))
    found, text = evaluate(capsys, "b")
    assert found == before | {"left_out": before["left_out"] | {"source_copies": 5}}
    assert "5 images that the source has too" in text
    assert "18 images that the source has too" in refusal(capsys, "evaluate", "model", "a")


USERS_FILES = {
    "labels.csv": b"path,label,guess\nb/red/00.png,red,blue\n",
    "b/metadata.csv": b"file_name,label\nred/00.png,red\n",
    "noted.csv": b"path,label,confidence,checked\nred/00.png,red,0.500000,yes\n",
    "corrected.csv": b"path,label,confidence\r\nred/00.png,red,0.5\r\n",
    "b/red/00.png": None,
    "model/model.safetensors": None,
    "model/model.json": None,
}


@pytest.mark.parametrize("name", USERS_FILES)
@pytest.mark.parametrize("start", ["predict model b --out", "export model --onnx"])
def test_a_file_that_the_command_did_not_write_is_kept(start, name, capsys):
    save_model()
    if USERS_FILES[name]:
        Path(name).write_bytes(USERS_FILES[name])
    content = Path(name).read_bytes()
    Path("link").symlink_to(name)
    for given in (name, "link"):
        assert "would be overwritten" in refusal(capsys, *start.split(), given)
    assert Path(name).read_bytes() == content


def test_a_command_replaces_its_own_output():
    save_model(unknown=True)
    command("predict", "model", "b", "--out", "out.csv", "--probabilities", "--boxes")
    command("export", "model", "--onnx", "out.onnx")
    exported = Path("out.onnx").read_bytes()
    save_model()
    command("predict", "model", "b/red", "--out", "out.csv")
    command("export", "model", "--onnx", "out.onnx")
    assert [len(row) for row in read_rows(Path("out.csv"))] == [3] * 6
    assert Path("out.onnx").read_bytes() != exported
