import subprocess
import sys

import pytest

from pcam.catalog import Entry, Skipped, find_images, iter_images, walk
from pcam.errors import UserError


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
        {"007/a.jpg": "007", "NA/a.jpg": "NA", "кот/ф.jpg": "кот", "犬/一.jpg": "犬"},
    ],
)
def test_layouts(make, expected):
    root = make(*expected)
    assert list(labels(root).items()) == list(expected.items())
    unlabelled = [Entry(root / name, name) for name in expected]
    assert list(iter_images(root)) == find_images(root, labelled=False).entries == unlabelled


def test_splits_are_not_classes(make):
    root = make("train/cat/a.jpg", "test/cat/a.jpg")
    with pytest.raises(UserError, match="splits test, train"):
        find_images(root)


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
    code = "import sys, pcam.catalog; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"PIL", "torch", "pandas", "pyarrow"} & set(modules) == {"PIL"}
