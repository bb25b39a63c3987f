"""Tables as competitions, hubs, spreadsheets and labelling tools write them."""

import csv
import json
import sys

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pcam.errors import UserError
from pcam.inputs import grid
from pcam.inputs.columns import Columns
from pcam.inputs.domain import index_domain
from pcam.inputs.find import check_columns, find_images

FILES = ["a1.png", "b2.png", "c3.png", "d4.png"]
IDS = [name[:2] for name in FILES]
TREES = ["oak", "elm", "oak", "elm"]
KINDS = ["csv", "tsv", "jsonl", "json", "parquet", "xlsx"]


def write(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [list(table), *zip(*table.values(), strict=True)]
    records = [dict(zip(table, row, strict=True)) for row in rows[1:]]
    if path.suffix == ".parquet":
        pq.write_table(pa.table(table), path)
    elif path.suffix == ".xlsx":
        write_sheets(path, labels=rows)
    elif path.suffix == ".json":
        path.write_text(json.dumps(records, indent=1))
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(rows)
    return path


def write_sheets(path, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def labels(path, **columns):
    return [entry.label for entry in find_images(path, Columns(**columns)).entries]


def files(root, path, **columns):
    entries = find_images(path, Columns(**columns)).entries
    return [entry.path.relative_to(root).as_posix() for entry in entries]


@pytest.fixture
def root(make):
    return make(*FILES)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"file_name": FILES, "label": TREES}, TREES),
        ({"img": FILES, "lbl": TREES, "Remarks": ["seen"] * 4}, TREES),
        ({"id_code": IDS, "diagnosis": [0, 2, 2, 0]}, ["0", "2", "2", "0"]),
        ({"Probe": IDS, "Baum": TREES}, TREES),
        ({"photo": FILES, "kind": TREES, "mass": [1.5, 2.5, 1.5, 2.5], "fold": [0, 1] * 2}, TREES),
        ({"id": IDS}, [None] * 4),
        ({"id": IDS, "kind": ["path", "road"] * 2}, ["path", "road"] * 2),
        ({"Datei": FILES, "Baum": ["oak"] * 4}, ["oak"] * 4),
        ({"path": FILES, "patient_id": [1, 1, 2, 2], "label_idx": [3, 4] * 2}, ["3", "4"] * 2),
        ({"file": FILES, "oak": ["1e0", "NaN", "1,0", ""], "elm": list("0101")}, TREES),
        ({"path": FILES, "label": [None] * 4, "guess": TREES}, [None] * 4),
        ({"filename": FILES, "oak": [1, 0, 1, 0], "elm": [0, 1, 0, 1]}, TREES),
        ({"image": IDS, "oak": [1.0, 0, 1, 0], "elm": [0.0, 1, 0, 1], "UNK": [0.0] * 4}, TREES),
        ({"image": FILES, "oak": [True, False] * 2, "elm": [False, True] * 2}, TREES),
        (
            {"filename": FILES, "Unlabeled": [0, 0, 1, 0], "a": [1, 0, 0, 0], "b": [0, 1, 0, 0]},
            ["a", "b", None, None],
        ),
    ],
)
def test_each_kind_of_file_gives_the_same_labels(root, kind, table, expected):
    path = write(root / f"t.{kind}", table)
    assert (files(root, path), labels(path)) == (FILES, expected)


def test_the_only_plausible_column_is_named(root):
    listing = find_images(write(root / "t.csv", {"img": FILES, "lbl": TREES}))
    assert "the column 'lbl' of t.csv" in listing.notes[0]
    listing = find_images(write(root / "t.csv", {"img": FILES, "width": [3, 4] * 2}))
    assert "looks like labels: 'width'" in listing.notes[0]


@pytest.mark.parametrize("kind", KINDS)
def test_several_plausible_columns_are_listed_until_one_is_chosen(root, kind):
    path = write(root / f"t.{kind}", {"img": FILES, "dx": TREES, "Site Name": list("xxyy")})
    with pytest.raises(UserError, match=r"'dx', 'Site Name'.*--label-column"):
        find_images(path)
    assert labels(path, label_column="dx") == TREES
    assert labels(path, label_column=["absent", "site_name"]) == list("xxyy")
    target = index_domain([path], "target", 0)
    assert (target.labels, len(target.images)) == ([None] * 4, 4)
    assert "'dx', 'Site Name'" in target.summary["label_problem"]


def test_a_choice_overrides_the_usual_names(root):
    table = {"path": FILES, "mask": FILES[::-1], "label": list("wxyz"), "genus": TREES}
    path = write(root / "t.csv", table)
    assert labels(path, label_column="genus") == TREES
    assert files(root, path, path_column="mask") == FILES[::-1]


def test_a_chosen_column_must_be_in_one_of_the_tables(root):
    paths = [
        write(root / "a.csv", {"path": FILES, "dx": TREES}),
        write(root / "b.csv", {"id": IDS}),
    ]
    check_columns(paths, Columns(label_column="dx", path_column="id"))
    with pytest.raises(UserError, match=r"no column 'dz'.*Choose from 'path', 'dx', 'id'"):
        check_columns(paths, Columns(label_column="dz"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_of_several_classes_is_named(root, kind):
    table = {"filename": FILES, "oak": [1, 0, 1, 0], "elm": [0, 1, 0, 1], "wet": [0, 0, 1, 0]}
    path = write(root / f"t.{kind}", table)
    with pytest.raises(UserError, match=r"(line 4|row [34]|record 3): 'oak', 'wet' for c3\.png"):
        find_images(path)
    assert labels(path, label_column=["oak", "elm"]) == TREES


def test_a_slip_in_a_column_of_flags_is_named(root):
    table = {"file": FILES, "oak": [1, 0, 1, 0], "elm": [0, 1, 0, 1], "ash": [0, 0, "#REF!", 0]}
    with pytest.raises(UserError, match="line 4: the 0/1 column 'ash' has '#REF!'"):
        find_images(write(root / "t.csv", table))


def test_the_header_of_ids_is_told_from_a_title_and_from_a_missing_file(root):
    rows = "".join(f"{name},{tree}\n" for name, tree in zip(IDS, TREES, strict=True))
    (root / "t.csv").write_text(f"Details,Values\nid_code,diagnosis\n{rows}")
    assert labels(root / "t.csv") == TREES
    (root / "t.csv").write_text(f"z9,oak\n{rows}")
    with pytest.raises(UserError, match="line 1: z9"):
        find_images(root / "t.csv")


@pytest.mark.parametrize(
    ("listed", "names", "places"),
    [
        ("train.csv", IDS, ["train"] * 4),
        ("labels.csv", IDS, ["train_images/train"] * 4),
        ("labels.csv", FILES, ["train"] * 4),
        ("labels.csv", IDS, ["part_1", "part_1", "part_2", "part_2"]),
        ("labels.csv", [FILES[0], *IDS[1:]], ["train"] * 4),
        ("meta/train.csv", [f"oak/{each}" for each in IDS], ["images/oak"] * 4),
    ],
)
def test_images_are_found_below_the_table(make, listed, names, places):
    expected = [f"{place}/{name}" for place, name in zip(places, FILES, strict=True)]
    root = make(*expected, "test/z9.png")
    assert files(root, write(root / listed, {"id": names, "label": TREES})) == expected


def test_the_folder_that_fits_best_is_taken_and_equal_ones_are_named(make):
    root = make(*(f"train/{name}" for name in FILES), *(f"test/{name}" for name in FILES[:3]))
    path = write(root / "Training_set.csv", {"filename": FILES, "label": TREES})
    assert files(root, path) == [f"train/{name}" for name in FILES]
    assert find_images(path).notes == ["The images of Training_set.csv are taken from 'train'."]
    with pytest.raises(UserError, match=r"those in \S+/test or those in \S+/train\."):
        find_images(write(root / "Testing_set.csv", {"filename": FILES[:3]}))
    assert files(root, write(root / "test.csv", {"id": IDS[:3]}))[0] == "test/a1.png"


def test_an_id_that_fits_two_files_or_none_is_named(make):
    root = make(*(f"train/{name}" for name in FILES))
    with pytest.raises(UserError, match=r"(?s)1 of 4.*line 5: e5"):
        find_images(write(root / "t.csv", {"id": [*IDS[:3], "e5"], "label": TREES}))
    make("train/a1.jpg")
    with pytest.raises(UserError, match=r"a1\.jpg or \S+a1\.png"):
        find_images(write(root / "t.csv", {"id": IDS, "label": TREES}))


def test_numbered_classes_are_not_taken_for_ids(make):
    root = make(*(f"{number}.png" for number in range(4)))
    path = write(root / "t.csv", {"grade": [1, 0, 0, 1], "number": range(4)})
    assert labels(path) == ["1", "0", "0", "1"]
    (root / "t.csv").write_text("0,oak\n1,elm\n2,oak\n3,elm\n")
    assert labels(path) == TREES


@pytest.mark.parametrize("kind", ["csv", "json"])
@pytest.mark.parametrize(
    ("address", "place"),
    [
        ("/data/upload/7/{}", "media/upload/7"),
        ("/data/local-files/?d=my%20photos/{}", "my photos"),
        ("s3://bucket/batch/{}", "batch"),
    ],
)
def test_label_studio(make, kind, address, place):
    root = make(*(f"{place}/{name}" for name in FILES))
    table = {
        "annotation_id": range(4),
        "annotator": [1, 1, 2, 2],
        "choice": TREES,
        "created_at": ["2024-05-01T10:00:00Z"] * 2 + ["2024-05-02T10:00:00Z"] * 2,
        "id": range(4),
        "image": map(address.format, FILES),
        "lead_time": [2.5, 3, 3, 3],
    }
    assert labels(write(root / f"export.{kind}", table)) == TREES


def test_label_studios_full_export(root):
    def task(name, *answers):
        results = ([{"from_name": "tree", "value": {"choices": [each]}}] for each in answers)
        return {"id": 1, "data": {"image": name}, "annotations": [{"result": r} for r in results]}

    tasks = [task("a1.png", "oak", "oak"), task("b2.png", "elm"), task("c3.png")]
    (root / "t.json").write_text(json.dumps(tasks))
    assert labels(root / "t.json") == ["oak", "elm", None]
    (root / "t.json").write_text(json.dumps([*tasks, task("d4.png", "oak", "elm")]))
    with pytest.raises(UserError, match="record 4: 'oak', 'elm'"):
        find_images(root / "t.json")


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_a_list_of_one_label_is_that_label(root, kind):
    table = {"path": FILES, "labels": [["oak"], ["elm"], [], None]}
    assert labels(write(root / f"t.{kind}", table)) == ["oak", "elm", None, None]


def test_the_sheet_with_the_images_is_read(root):
    rows = [["Survey"], [], [None, "File", "Label"], [None, "a1.png", 7], [None, "b2.png", 8.0]]
    assert labels(write_sheets(root / "t.xlsx", notes=[["By Ann"]], data=rows)) == ["7", "8"]
    with pytest.raises(UserError, match=r"Several sheets.*'train', 'test'"):
        find_images(write_sheets(root / "t.xlsx", train=rows, test=rows))
    with pytest.raises(UserError, match="row 6: '#REF!'"):
        find_images(write_sheets(root / "t.xlsx", data=[*rows, [None, "c3.png", "#REF!"]]))


def test_a_missing_reader_is_named(root, monkeypatch):
    path = write(root / "t.xlsx", {"path": FILES})
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(UserError, match="pip install openpyxl"):
        find_images(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"path": "a1.png"}\n{"path": "b2.png",}', "line 2, column 19: this is not valid JSON"),
        ('{"images": [], "annotations": []}', "not a list of records"),
        ("[" * 100_000, "too deep"),
    ],
    ids=["comma", "detection", "deep"],
)
def test_other_json_is_refused(root, text, message):
    (root / "t.json").write_text(text)
    with pytest.raises(UserError, match=message):
        find_images(root / "t.json")


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl", "metadata.parquet"])
def test_metadata_labels_the_folder_that_it_lies_in(make, name):
    root = make(*(f"train/{file}" for file in FILES))
    write(root / "train" / name, {"file_name": FILES[:3], "label": TREES[:3]})
    for folder in (root, root / "train"):
        assert labels(folder) == [*TREES[:3], None]
        assert find_images(folder).skipped == []
    write(make("test/e5.png") / "test" / name, {"file_name": ["e5.png"], "label": ["oak"]})
    with pytest.raises(UserError, match="splits test, train"):
        find_images(root)


def test_class_folders_outrank_metadata_that_may_be_anything(make):
    names = [f"{tree}/{file}" for tree, file in sorted(zip(TREES, FILES, strict=True))]
    root = make(*names)
    write(root / "metadata.csv", {"file_name": names, "camera": list("xyxy")})
    assert labels(root) == sorted(TREES)
    assert labels(root, label_column="camera") == list("xyxy")
    write(root / "metadata.csv", {"file_name": ["gone.png"], "label": ["oak"]})
    assert labels(root) == sorted(TREES)
    assert "gone.png" in find_images(root).notes[0]


def test_a_table_in_an_unlabelled_folder_is_pointed_to(root):
    write(root / "train.csv", {"id": IDS, "label": TREES})
    assert "'train.csv', give that file" in find_images(root).notes[0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("limit", "value"), [("BYTES", 20), ("ROWS", 3), ("CELLS", 7)])
def test_a_table_above_a_limit_is_refused(root, monkeypatch, kind, limit, value):
    path = write(root / f"t.{kind}", {"path": FILES, "label": TREES})
    monkeypatch.setattr(grid, f"MAX_{limit}", value)
    with pytest.raises(UserError, match=f"limit of {value} {limit.lower()}"):
        find_images(path)
