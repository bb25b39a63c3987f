import hashlib
import json
import shutil

import pytest

from pcam.errors import UserError
from pcam.inputs.find import find_images
from pcam.inputs.inventory import describe, inspect_images, summarise


def test_records_and_progress(make):
    root = make(*(f"{number:02}.png" for number in range(70)))
    steps = []
    images = inspect_images(find_images(root), progress=steps.append).images
    assert [image.entry for image in images] == find_images(root).entries
    assert sum(steps) == 70
    assert (images[0].width, images[0].height) == (4, 3)
    assert images[0].sha256 == hashlib.sha256((root / "00.png").read_bytes()).hexdigest()


def test_unreadable_share(make):
    root = make("a.png", "b.png", "cut.png", "empty.png")
    (root / "empty.png").write_bytes(b"")
    (root / "cut.png").write_bytes((root / "cut.png").read_bytes()[:45])
    with pytest.raises(UserError, match=r"(?s)2 of 4.*5%.*cut\.png: truncated.*empty\.png: empty"):
        inspect_images(find_images(root))
    inventory = inspect_images(find_images(root), max_unreadable=0.5)
    assert [item.path for item in inventory.skipped] == ["cut.png", "empty.png"]
    assert len(inventory.images) == 2


def test_no_images(tmp_path):
    with pytest.raises(UserError, match="No images"):
        inspect_images(find_images(tmp_path), max_unreadable=1.0)


def test_nothing_readable_can_still_be_described(tmp_path):
    (tmp_path / "a.jpg").touch()
    summary = summarise(inspect_images(find_images(tmp_path), max_unreadable=1.0))
    assert summary["imbalance"] is None
    assert describe(summary) == "Images: 0\nSkipped: 1\n  a.jpg: empty file"


def test_summary(make):
    root = make("cat/a.png", "dog/b.png", "dog/c.png")
    shutil.copy(root / "cat/a.png", root / "dog/a.png")
    shutil.copy(root / "dog/b.png", root / "loose.png")
    (root / "notes.txt").touch()
    summary = summarise(inspect_images(find_images(root)))
    assert json.loads(json.dumps(summary)) == {
        "images": 5,
        "classes": {"cat": 1, "dog": 3},
        "skipped": [{"path": "notes.txt", "reason": "not an image"}],
        "unlabelled": 1,
        "imbalance": 3.0,
        "duplicates": [["cat/a.png", "dog/a.png"], ["dog/b.png", "loose.png"]],
        "conflicts": [["cat/a.png", "dog/a.png"]],
        "label_problem": None,
    }
    text = describe(summary | {"skipped": summary["skipped"] * 25})
    for part in ("3.0 to 1", "cat/a.png = dog/a.png", "and 5 more"):
        assert part in text
