"""`pcam suggest` and its CSV file."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from pcam.encoders.settings import EncoderCard
from pcam.hashing import file_hash
from pcam.inputs.find import find_images
from pcam.labelling.pseudo_labels import PseudoLabels
from pcam.labelling.suggesting import Doubts, worth_labelling
from pipeline.store import layout
from pipeline.store.runs import Predictions
from pipeline.store.tables import write_table
from pipeline.store.teachers import PinnedTeachers, write_features
from tests.stores import BEST, PARAMS, command, refusal, write_store
from tests.toy import write_domain
from tests.workspaces import read_rows

SUGGEST = ("suggest", "work", "--out", "labels.csv")


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_domain(Path("a"), 0)
    write_domain(Path("b"), 1)
    return tmp_path / "work"


def suggested(*arguments):
    command(*SUGGEST, *arguments)
    return [file_hash(Path(row["path"])) for row in read_rows(Path("labels.csv"))]


def write_doubt(folder, doubt):
    for name in (layout.LABELS, layout.labels_by("teachers")):
        write_table(folder / name, dict.fromkeys(PseudoLabels._fields, doubt))


def encoder_card(patches):
    network = {"library": "transformers", "architecture": "dinov2", "options": {}}
    pixels = {"size": 16, "mean": (0, 0, 0), "std": (1, 1, 1)}
    return EncoderCard(name="tiny", revision="0", patches=patches, **network, **pixels)


def test_the_file_has_the_recommended_models_guesses(work, capsys):
    images = write_store(work, unknown=True)
    command("suggest", "work", "--out", "new folder/labels.csv")
    table, names = Predictions(work / BEST.record), ["blue", "green", "red"]
    expected = [
        {
            "path": f"../b/{image.entry.name}",
            "label": "",
            "guess": "(unknown)" if other > (1 - other) * max(row) else names[row.argmax()],
        }
        for image, row, other in zip(images, table.probabilities, table.unknown, strict=True)
    ]
    rows = read_rows(Path("new folder/labels.csv"))
    assert sorted(rows, key=str) == sorted(expected, key=str)
    assert list(rows[0]) == ["path", "label", "guess"]
    said = capsys.readouterr().out
    assert "with 18 images" in said
    assert "pcam run work --target-labels 'new folder/labels.csv'" in said


def test_the_choice_is_by_the_teachers_doubt_or_else_by_the_model(work):
    hashes = np.array([image.sha256 for image in write_store(work)])
    table = Predictions(work / BEST.record)
    features, doubt = table.features, 1 - table.probabilities.max(1)
    doubts = Doubts(doubt, doubt)
    teachers = PinnedTeachers(cards=[encoder_card(patches=each) for each in (False, False, True)])
    ignored_patches = np.random.default_rng(0).normal(size=(18, 200)).astype(np.float32)
    for place in (None, BEST.labels, BEST.record):  # the last is for a model that crops
        if place:
            features, doubts = np.roll(features, 1, 0), Doubts(np.roll(doubts.teachers, 5), doubt)
            write_doubt(work / place, doubts.teachers)
            columns = [*np.hsplit(features, 2), ignored_patches]
            write_features(work / layout.teacher_features("b"), teachers, columns)
        rows = worth_labelling(features, doubts, np.zeros(18, bool), np.arange(18), 5)
        assert suggested("--count", 5) == hashes[rows].tolist()


def test_without_the_teachers_features_the_run_is_unfinished(work, capsys):
    write_store(work)
    write_doubt(work / BEST.labels, np.ones(18))
    assert "First run `pcam run work`" in refusal(capsys, *SUGGEST)


@pytest.mark.parametrize("mode", [(), ("--random",)])
def test_given_images_and_copies_are_not_suggested(mode, work):
    everything = {file_hash(path) for path in Path("b").rglob("*.png")}
    given = file_hash(Path("b/red/00.png"))
    for name in ("00", "01"):
        shutil.copy(f"b/red/{name}.png", "b/blue")
    write_store(work, given=[given])
    assert sorted(suggested(*mode)) == sorted(everything - {given})


@pytest.mark.parametrize("mode", [(), ("--random",)])
def test_folder_names_do_not_change_the_choice(mode, work):
    write_store(work)
    before = suggested("--count", 5, *mode)
    for path in list(Path("b").rglob("*.png")):
        path.rename(Path("b", path.name[::-1] + ".png"))
    write_store(work)
    assert suggested("--count", 5, *mode) == before


def test_a_random_sample_is_for_evaluating(work, capsys):
    write_store(work)
    assert suggested("--count", 5, "--random") != suggested("--count", 5)
    assert "pcam evaluate work/out/models/a/b/pcam/0 labels.csv" in capsys.readouterr().out


def test_odd_file_names_are_read_back(work):
    names = ["=1.png", " a.png", 'b,"c";.png', "#d.png", "é.png", "~e.png"]
    for number, name in enumerate(names):
        Path(f"b/red/0{number}.png").rename(Path("b", name))
    Path("b/blue/20.png").rename("b/no\\list.png")
    write_store(work)
    command("suggest", "work", "--out", "b/labels.csv")
    found = {entry.path.name for entry in find_images("b/labels.csv").entries}
    assert (len(found), found >= set(names)) == (17, True)
    assert "\n./=1.png," in Path("b/labels.csv").read_text()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels.csv", b"path,label,guess\na.png,,red\nb.png,red,red\n", "holds labels"),
        ("labels.csv", b"\xef\xbb\xbfpath,label,guess\r\nb.png,red,red\r\n", "holds labels"),
        ("labels.csv", b"path;label;guess\nb.png;red;red\n", "would be overwritten"),
        ("labels.csv", b"\x80\x81 mine", "would be overwritten"),
        ("labels.html", b"<p>mine", "would be overwritten"),
    ],
)
def test_the_users_files_are_kept(name, content, message, work, capsys):
    write_store(work)
    Path(name).write_bytes(content)
    assert message in refusal(capsys, *SUGGEST)
    assert [path.read_bytes() for path in Path().glob("labels.*")] == [content]


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (None, ["--count", "0"], "from 1 to"),
        (None, ["--count", "-3", "--random"], "from 1 to"),
        (None, ["--out", "labels.html"], "Name a CSV file"),
        (None, ["--target", "c"], "no target called 'c'"),
        (lambda: shutil.rmtree("work"), [], "work is no workspace"),
        (lambda: shutil.rmtree("work/out/verdicts"), [], "First run `pcam run work`"),
        (lambda: shutil.rmtree("work/out/index"), [], "First run `pcam run work`"),
        (lambda: Path("b/red/00.png").unlink(), [], "Put it back"),
        (lambda: shutil.copy("a/red/00.png", "b/red"), [], "has changed since"),
    ],
)
def test_a_mistake_writes_nothing(change, arguments, message, work, capsys):
    write_store(work)
    if change:
        change()
    assert message in refusal(capsys, *SUGGEST, *arguments)
    assert not list(Path().glob("labels.*"))


def test_a_target_that_is_all_labelled_is_called_that(work, capsys):
    write_store(work, given=[file_hash(path) for path in Path("b").rglob("*.png")])
    assert "No image of b is left" in refusal(capsys, *SUGGEST)


def test_one_of_several_targets_must_be_named(work, capsys):
    write_store(work)
    (work / "params.yaml").write_text(PARAMS.replace("[{", "[{source: a, target: c}, {"))
    assert "--target with one of: c, b" in refusal(capsys, *SUGGEST)
    shutil.rmtree("a")  # only its examples are lost
    assert len(suggested("--target", "b")) == 18
