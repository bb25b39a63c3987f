"""A file that is missing is reported, and no other image of its name takes its place."""

import pytest

from pcam.errors import UserError
from pcam.inputs.find import find_images


def numbered(folder, *numbers):
    return [f"{folder}{number}.png" for number in numbers]


def read(root, name, rows):
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_text("path\n" + "\n".join(rows).replace("ROOT", str(root)))
    return [each.path.relative_to(root).as_posix() for each in find_images(root / name).entries]


MISSING = {
    "one foreign row among local ones": (
        ["cat/1.png", "cat/2.png", "3.png", "4.png"],
        "t.csv",
        ["cat/1.png", "cat/2.png", "/gone/dog/3.png"],
        "1 of 3",
    ),
    "a row from another domain": (
        numbered("cat/", 1, 2, 3),
        "t.csv",
        [*numbered("/old/a/cat/", 1, 2), "/old/b/cat/3.png"],
        "1 of 3",
    ),
    "class folders that are gone": (
        numbered("", 1, 2),
        "t.csv",
        ["/old/cat/1.png", "/old/dog/2.png"],
        "2 of 2",
    ),
    "bare names among others": (
        numbered("images/", 1, 2, 3),
        "t.csv",
        numbered("C:\\scans\\", 1, 2),
        "2 of 2",
    ),
    "a local folder that has lost them": (
        ["a/cat/9.png", *numbered("b/cat/", 1, 2)],
        "b/t.csv",
        numbered("ROOT/a/cat/", 1, 2),
        "2 of 2",
    ),
    "a folder above that has more": (
        ["a/1.png", *numbered("", 1, 2, 3)],
        "a/t.csv",
        numbered("", 1, 2, 3),
        "2 of 3",
    ),
    "a folder below that has more": (
        ["cat/1.png", *numbered("other/cat/", 1, 2, 3)],
        "t.csv",
        numbered("cat/", 1, 2, 3),
        "2 of 3",
    ),
    "a folder below that has all": (
        ["cat/9.png", *numbered("other/cat/", 1, 2)],
        "t.csv",
        numbered("cat/", 1, 2),
        "2 of 2",
    ),
    "an id that only another folder has": (
        [*numbered("", 1, 2), "other/3.png"],
        "t.csv",
        ["1.png", "2.png", "3"],
        "1 of 3",
    ),
    "a stray in a folder of other images": (
        [*numbered("a/", 1, 2, 3), *numbered("b/", 4, 5, 6)],
        "t.csv",
        numbered("", 1, 2, 3, 4),
        "1 of 4",
    ),
    "a stray in another split": (
        [*numbered("train/", 1, 2, 3), "test/4.png"],
        "train.csv",
        ["1", "2", "3", "4"],
        "1 of 4",
    ),
    "another split that has all": (
        [*numbered("train/", 1, 2, 3), *numbered("test/", 1, 2, 3, 4)],
        "Training_set.csv",
        numbered("", 1, 2, 3, 4),
        "1 of 4",
    ),
    "a larger folder that has all": (
        [*numbered("a/", 1, 2, 3), *numbered("b/", 1, 2, 3, 4, 5)],
        "t.csv",
        numbered("", 1, 2, 3, 4),
        "could be those in",
    ),
}


@pytest.mark.parametrize(("files", "name", "rows", "message"), MISSING.values(), ids=MISSING)
def test_a_namesake_is_not_taken(make, files, name, rows, message):
    with pytest.raises(UserError, match=message):
        read(make(*files), name, rows)


@pytest.mark.parametrize(
    ("files", "rows"),
    [
        (numbered("", 1, 2), numbered("/old/scans/", 1, 2)),
        (numbered("images/", 1, 2), numbered("s3://bucket/", 1, 2)),
        (["cat/1.png", "dog/1.png"], ["/old/cat/1.png", "/old/dog/1.png"]),
        (["cat/1.png", "dog/2.png"], ["cat/1.png", "ROOT/dog/2.png"]),
        ([*numbered("train/", 1, 2, 3), "test/4.png"], numbered("", 1, 2, 3, 4)),
    ],
)
def test_files_that_have_moved_together_are_found(make, files, rows):
    assert read(make(*files), "t.csv", rows) == files
