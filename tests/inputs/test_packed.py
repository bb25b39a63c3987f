"""Images whose bytes lie in a Parquet table."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pcam.data.images import read_bytes
from pcam.errors import ImageError, UserError
from pcam.inputs.columns import Columns
from pcam.inputs.find import find_images, iter_images
from pcam.inputs.inventory import inspect_images


@pytest.fixture
def contents(make):
    names = [f"loose/{number}.png" for number in range(5)]
    root = make(*names)
    return [(root / name).read_bytes() for name in names]


def write(path, contents, names=None, classes=("oak", "elm")):
    images = [{"bytes": c, "path": n} for c, n in zip(contents, names or [None] * 5, strict=False)]
    features = {"info": {"features": {"label": {"names": classes, "_type": "ClassLabel"}}}}
    table = pa.table(
        {"image": images, "label": [0, 1, 1, -1, 0][: len(images)]},
        metadata={"huggingface": json.dumps(features)},
    )
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path, row_group_size=2)
    return path


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ([f"{n}.png" for n in "abcde"], [f"{n}.png" for n in "abcde"]),
        (["same.png"] * 5, [f"image/{row}" for row in range(1, 6)]),
        (None, [f"image/{row}" for row in range(1, 6)]),
    ],
)
def test_each_row_is_an_image_with_its_class_name(tmp_path, contents, stored, shown):
    entries = find_images(write(tmp_path / "t.parquet", contents, stored)).entries
    assert [entry.name for entry in entries] == shown
    assert [entry.label for entry in entries] == ["oak", "elm", "elm", None, "oak"]
    assert [read_bytes(entry.path) for entry in entries] == contents


def test_plain_bytes_and_a_choice_among_columns_of_them(tmp_path, contents):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"x/1": contents, "y": contents[::-1], "hash": [b"1"] * 5}), path)
    with pytest.raises(UserError, match=r"'x/1', 'y'.*--path-column"):
        find_images(path)
    entries = find_images(path, Columns(path_column="x/1")).entries
    assert [read_bytes(entry.path) for entry in entries] == contents


def test_rows_without_bytes_name_files(tmp_path, contents):
    path = write(tmp_path / "t.parquet", [None] * 5, [f"loose/{n}.png" for n in range(5)])
    assert [entry.path.read_bytes() for entry in find_images(path).entries] == contents


def test_a_damaged_row_is_skipped(tmp_path, contents):
    path = write(tmp_path / "t.parquet", [contents[0], None, b"text"])
    found = inspect_images(find_images(path), max_unreadable=1)
    assert [each.path for each in found.skipped] == ["image/2", "image/3"]


def test_a_folder_of_shards_is_one_domain_unless_it_has_splits(tmp_path, contents):
    root = tmp_path / "data"
    write(root / "train-00000-of-00002.parquet", contents[:2])
    write(root / "train-00001-of-00002.parquet", contents[2:])
    listing = find_images(root)
    assert [read_bytes(root / entry.name) for entry in listing.entries] == contents
    assert [entry.path for entry in iter_images(root)] == [each.path for each in listing.entries]
    assert listing.skipped == []
    write(root / "test-00000-of-00001.parquet", contents[:1])
    with pytest.raises(UserError, match="splits test, train"):
        find_images(root)
    assert len(list(iter_images(root))) == 6


def test_a_list_can_name_a_row(tmp_path, contents):
    write(tmp_path / "t.parquet", contents)
    (tmp_path / "l.csv").write_text("path,label,guess\nt.parquet/image/4,ash,oak\n")
    (entry,) = find_images(tmp_path / "l.csv").entries
    assert (read_bytes(entry.path), entry.label) == (contents[3], "ash")
    with pytest.raises(ImageError, match="no such row"):
        read_bytes(tmp_path / "t.parquet/image/6")


def test_the_unpacked_copy_follows_the_table_and_may_be_deleted(tmp_path, contents, monkeypatch):
    monkeypatch.setenv("PCAM_CACHE_DIR", str(tmp_path / "cache"))
    path = write(tmp_path / "t.parquet", contents)
    assert read_bytes(path / "image/1") == contents[0]
    write(path, contents[3:])
    assert read_bytes(path / "image/1") == contents[3]
    assert len(list((tmp_path / "cache").rglob("*.arrow"))) == 1
    shutil.rmtree(tmp_path / "cache")
    assert read_bytes(path / "image/2") == contents[4]
    (tmp_path / "cache").write_text("in the way")
    with pytest.raises(UserError, match="PCAM_CACHE_DIR"):
        read_bytes(write(path, contents) / "image/1")
