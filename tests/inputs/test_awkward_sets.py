"""Sets that would read as something else without a word."""

import json

import numpy as np
import pytest
from PIL import Image

from pcam.errors import UserError
from pcam.inputs.domain import index_domain
from pcam.inputs.find import find_images, iter_images


def listed(make, rows):
    root = make(*(name for name, _ in rows))
    (root / "t.csv").write_text("path,label\n" + "".join(f'{n},"{label}"\n' for n, label in rows))
    return root / "t.csv"


def labels(path):
    return [entry.label for entry in find_images(path).entries]


def flat(names):
    return [(f"{number}.png", name) for number, name in enumerate(names)]


@pytest.mark.parametrize(
    "names",
    [
        ["rust scab", "rust", "scab", "healthy"],
        ["rust scab", "scab rust", "healthy"],
        ["leaf rust, scab", "leaf rust", "scab"],
        ["Edema|Mass", "Mass", "No Finding"],
        ["['a', 'b']", "['a']", "['b']"],
        ["16 0", "0", "16"],
        ["clear road water", "clear road", "clear water"],
    ],
)
def test_labels_that_list_several_classes_are_named(make, names):
    path = listed(make, flat(names))
    with pytest.raises(UserError, match=r"several classes:\n  line 2"):
        find_images(path)
    assert index_domain([path], "target", 0).labels == [None] * len(names)


@pytest.mark.parametrize(
    "names",
    [
        ["apple rust", "apple scab", "corn rust", "corn"],
        ["rust_scab", "rust", "scab"],
        ["C", "C++", "dog, small", "dog, large"],
        ["baseball bat", "baseball", "bat", *(f"thing {each}" for each in range(40))],
    ],
)
def test_names_of_several_words_are_classes(make, names):
    assert labels(listed(make, flat(names))) == names


def numbered_folders(folders, each):
    return [(f"{f}/{n}.png", number) for number, f in enumerate(folders) for n in range(each)]


@pytest.mark.parametrize("each", [2, 10])
@pytest.mark.parametrize("folders", [("3", "1", "2"), ("owl", "cat", "dog")])
def test_a_corrected_row_changes_only_its_own_class(make, folders, each):
    rows = numbered_folders(folders, each)
    before = labels(listed(make, rows))
    assert before == [folder for folder in folders for _ in range(each)]
    rows[0] = rows[0][0], 2
    assert labels(listed(make, rows)) == [folders[2], *before[1:]]


def test_numbers_that_could_be_either_class_are_refused(make):
    rows = numbered_folders("312", 10)
    rows[0] = rows[0][0], 3
    with pytest.raises(UserError, match="could mean the class 0 or the class 3"):
        find_images(listed(make, rows))


def test_folders_that_only_lean_to_a_label_name_no_class(make):
    numbers = [0, 0, 0, 1, 1, 1, 1, 1, 0, 0]
    rows = [(f"site_{at // 5}/{at}.png", number) for at, number in enumerate(numbers)]
    assert labels(listed(make, rows)) == [*map(str, numbers)]


def draw(root, photos, masks):
    noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    for names, pixels in ((photos, noise), (masks, np.tri(32, dtype=np.uint8) * 255)):
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / name)


@pytest.mark.parametrize(
    ("photo", "masks"),
    [
        ("{}/1.png", ["{}/1_mask.png", "{}/1_mask_1.png"]),
        ("{}/1.jpg", ["{}/1_Segmentation.png"]),
        ("{}/1.jpg", ["{}/mask_1.png"]),
        ("{}/images/1.png", ["{}/masks/1.png"]),
        ("images/{}/1.jpg", ["masks/{}/1.png"]),
    ],
)
def test_masks_are_skipped_and_named(tmp_path, photo, masks):
    photos = [photo.format(name) for name in "ab"]
    masks = sorted(mask.format(name) for name in "ab" for mask in masks)
    draw(tmp_path, photos, masks)
    listing = find_images(tmp_path)
    assert {each.name: each.label for each in listing.entries} == dict(
        zip(photos, "ab", strict=True)
    )
    assert [(e.path, e.reason) for e in listing.skipped] == [
        (name, "mask of another image") for name in masks
    ]
    assert [each.name for each in iter_images(tmp_path)] == photos


def test_photographs_of_masks_and_lone_drawings_are_images(tmp_path):
    photos = ["face/1.png", "face/1_mask.png", "mask/1.png"]
    draw(tmp_path, photos, ["mask/2_mask.png"])
    assert labels(tmp_path) == ["face", "face", "mask", "mask"]


@pytest.mark.parametrize(
    "export",
    [
        {"classes": ["bolt", "nut"], "labels": {"000": 1, "001": 0, "002": None}},
        {"classes": ["bolt", "nut"], "labels": {"000": "1", "001": 0.0, "002": None}},
        {"classes": None, "labels": {"000": "nut", "001": {"label": "bolt"}, "002": []}},
    ],
)
def test_fiftyones_export_reads_as_the_advice_says(make, export):
    root = make("data/000.png", "data/001.png", "data/002.png")
    (root / "labels.json").write_text(json.dumps(export))
    assert "'labels.json', give that file" in find_images(root).notes[0]
    assert labels(root / "labels.json") == ["nut", "bolt", None]


def test_a_table_that_would_be_refused_is_not_advised(make):
    root = make("1.png")
    (root / "coco.json").write_text('{"images": [], "annotations": []}')
    (note,) = find_images(root).notes
    assert "give that file" not in note and "not a list of records" in note
