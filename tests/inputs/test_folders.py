import subprocess
import sys

import pytest

from pcam.errors import UserError
from pcam.inputs import walk
from pcam.inputs.entries import Entry, Skipped
from pcam.inputs.find import find_images, iter_images


def labels(path, **options):
    return {entry.name: entry.label for entry in find_images(path, **options).entries}


@pytest.mark.parametrize(
    "expected",
    [
        {"cat/a.jpg": "cat", "dog/a.JPG": "dog", "dog/more/b.png": "dog"},
        {"images/cat/a.jpg": "cat", "images/dog/a.jpg": "dog", "preview.jpg": None},
        {"amazon/images/cat/a.jpg": "cat", "amazon/images/dog/a.jpg": "dog"},
        {"cat/a.jpg": "cat", "loose.jpg": None},
        {"a.jpg": None, "b.dat": None, "c": None},
        {"images/a.jpg": None},
        {"camera/2024/03/a.jpg": "03", "camera/2024/04/a.jpg": "04"},
        {"test/a.jpg": None, "train/a.jpg": None},
        {"seg_test/a.jpg": None, "seg_train/a.jpg": None},
        {"seg_pred/seg_pred/a.jpg": None},
        {"seg_train/seg_train/sea/a.jpg": "sea"},
        {"test_tube/a.jpg": "test_tube", "train_station/a.jpg": "train_station"},
        {"car/x/a.jpg": "car", "train/x/a.jpg": "train"},
        {"Unlabeled/a.jpg": None, "cat/a.jpg": "cat", "no_label/x/a.jpg": None},
        {"labeled/cat/a.jpg": "cat", "labeled/dog/a.jpg": "dog", "unlabeled_images/a.jpg": None},
        {"00/a.ppm": "00", "01/a.HEIC": "01"},
        {"007/a.jpg": "007", "NA/a.jpg": "NA", "кот/ф.jpg": "кот", "犬/一.jpg": "犬"},
    ],
)
def test_layouts(make, expected):
    root = make(*expected)
    assert list(labels(root).items()) == list(expected.items())
    unlabelled = [Entry(root / name, name) for name in expected]
    assert list(iter_images(root)) == find_images(root, labelled=False).entries == unlabelled


@pytest.mark.parametrize(
    ("splits", "others"),
    [
        (["test", "train"], []),
        (["seg_pred", "seg_test", "seg_train"], []),
        (["PublicTest", "Training Data"], []),
        (["train2017", "val2017"], ["masks"]),
    ],
)
def test_splits_are_not_classes(make, splits, others):
    root = make(*(f"{name}/cat/a.jpg" for name in splits + others))
    with pytest.raises(UserError, match=f"splits {', '.join(splits)} rather"):
        find_images(root)


def test_folders_that_give_no_labels_are_named(make):
    root = make("a/x_train/1.jpg", "a/x_test/1.jpg", "b/cat/1.jpg", "b/_unlabeled/1.jpg")
    assert "x_test, x_train are splits" in find_images(root / "a").notes[0]
    assert "_unlabeled count as unlabelled" in find_images(root / "b").notes[0]


def test_nesting_has_a_limit(make):
    root = make("ok/" + "d/" * walk.MAX_DEPTH + "a.jpg")
    assert len(labels(root / "ok")) == 1
    with pytest.raises(UserError, match="limit of 100 levels"):
        find_images(root)


def test_a_folder_that_many_links_lead_to_is_read_once(make):
    top = make(*(f"{number}/a.jpg" for number in range(23)))
    for number in range(22):
        for link in "xy":
            (top / f"{number}/{link}").symlink_to(top / str(number + 1))
    assert len(list(iter_images(top / "0"))) == 23


def test_system_files_are_ignored_and_others_reported(make):
    junk = [".cache/a.jpg", "cat/._a.jpg", "__MACOSX/cat/a.jpg", "cat/Thumbs.db", ".DS_Store"]
    root = make("cat/a.jpg", *junk)
    (root / "notes.txt").write_text("BMW photographs")
    (root / "dog").mkdir()
    assert labels(root) == {"cat/a.jpg": "cat"}
    skipped = [Skipped("dog/", "empty folder"), Skipped("notes.txt", "not an image")]
    assert find_images(root).skipped == skipped


def test_links_are_followed_without_loops(make):
    top = make("root/cat/a.jpg", "elsewhere/b.jpg", "other/c.jpg")
    for link, target in {
        "root/dog": "elsewhere",
        "root/alias": "root/cat",
        "root/cat/c.jpg": "other/c.jpg",
        "root/cat/up": ".",
        "root/cat/gone.jpg": "nowhere",
        "elsewhere/back": "root",
    }.items():
        (top / link).symlink_to(top / target)
    assert labels(top / "root") == {"cat/a.jpg": "cat", "cat/c.jpg": "cat", "dog/b.jpg": "dog"}
    assert Skipped("cat/gone.jpg", "broken link") in find_images(top / "root").skipped


def test_folder_larger_than_a_batch(make, monkeypatch):
    monkeypatch.setattr(walk, "_SORTED_AT_ONCE", 2)
    names = [f"{letter}.jpg" for letter in "abcde"]
    root = make(*names)
    assert list(labels(root)) == sorted(entry.name for entry in iter_images(root)) == names


def test_single_image_by_relative_path(make, monkeypatch):
    root = make("cat/a.jpg")
    monkeypatch.chdir(root)
    assert find_images("cat/a.jpg").entries == [Entry(root / "cat/a.jpg", "a.jpg")]
    assert find_images(".").entries == [Entry(root / "cat/a.jpg", "cat/a.jpg", "cat")]


def test_missing_path(tmp_path):
    with pytest.raises(UserError, match="nowhere does not exist"):
        find_images(tmp_path / "nowhere")


def test_import_is_light():
    code = "import sys, pcam.inputs.domain; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"PIL", "torch", "pandas", "pyarrow"} & set(modules) == {"PIL"}
