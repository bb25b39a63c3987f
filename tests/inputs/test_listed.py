from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pcam.errors import UserError
from pcam.inputs.find import find_images, iter_images

CAT, DOG = "art/cat/a 1.jpg", "art/dog/é.jpg"


@pytest.fixture
def root(make):
    return make(CAT, DOG, "art/dog/b,c.jpg", "art/dog/bare")


@pytest.fixture
def read(root):
    def read(text, name="list.txt", encoding="utf-8", **options):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(text.encode(encoding))
        entries = find_images(root / name, **options).entries
        return [(entry.path.relative_to(root).as_posix(), entry.label) for entry in entries]

    return read


@pytest.mark.parametrize("name", ["list.txt", "list.csv", "lists/list.txt"])
@pytest.mark.parametrize(
    "text",
    [
        f"{CAT} 1\n{DOG} 0\n",
        f"./{CAT}  1 \r\n\r\n./{DOG}\t0",
        f"{CAT} cat\r{DOG} dog\r",
        f"{CAT};1\n{DOG};0\n".replace("/", "\\"),
        f"{CAT} 1\nart/dog/e\u0301.jpg 0\n",
        f"/home/else/data/{CAT} 1\n/home/else/data/{DOG} 0\n",
        f"D:\\data\\{CAT} 1\nD:\\data\\{DOG} 0\n",
        "Art/cat/a 1.jpg 1\nArt/dog/é.jpg 0\n",
        "art/images/cat/a 1.jpg 1\nart/images/dog/é.jpg 0\n",
        f'Images, March\npath label\n"{CAT}" 1\n# old.jpg 4\n{DOG} 0\n',
        f"path,label\n{CAT},cat\n{DOG},dog\n",
        f"Images;;\n\nLabel;File Name;width\ncat;{CAT};4\n;;\ndog;{DOG};4\n",
        f'sep=,\n,image,label,class_name\n0, "{CAT}", 5, cat\n1,{DOG},6,dog\n',
        f"path\tlabel\n{CAT}\t1.0\npath\tlabel\n{DOG}\t0.0\n",
        f"Datei;Klasse\n{CAT};cat\n{DOG};dog\n",
    ],
)
def test_forms(read, text, name):
    assert read(text, name) == [(CAT, "cat"), (DOG, "dog")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_encodings(read, encoding):
    assert read(f"path,label\r\n{DOG},犬\r\n", "t.csv", encoding) == [(DOG, "犬")]


def test_legacy_encoding_is_not_guessed(read):
    with pytest.raises(UserError, match=r"line 2.*UTF-8"):
        read(f"{CAT} 1\n{DOG} 0", encoding="cp1252")


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        (f"{CAT}\n{DOG}", [None, None]),
        (f"path\n{CAT}\n{DOG}", [None, None]),
        (f"path,width\n{CAT},3\n{DOG},4", [None, None]),
        (f"{CAT} 0\n{DOG}", ["cat", None]),
        (f"{CAT} 0\n{DOG} -1", ["cat", None]),
        (f"path,label\n{CAT},\n{DOG},hound", [None, "hound"]),
        (f"path,label\n{CAT},NA\n{DOG},None", ["NA", "None"]),
        (f"path,label\n{CAT},NA\n{DOG},Asia", ["NA", "Asia"]),
        (f"path,label\n{CAT},NA\n{DOG},1", [None, "dog"]),
        (f"{CAT} 0.0\n{DOG} nan", ["cat", None]),
        (f"path,label\n{CAT},#N/A\n{DOG},hound", [None, "hound"]),
        (f"path,label\n{CAT},007\n{DOG},007", ["007", "007"]),
        (f"{CAT} 0\n{DOG} 1\nart/dog/b,c.jpg 2", ["0", "1", "2"]),
        (f"art/dog/bare 1\n{CAT} 0", ["dog", "cat"]),
        (f"{CAT} alarm clock\n{DOG} Alarm_Clock", ["alarm clock", "alarm clock"]),
        (f"{CAT} a\n{DOG} A", ["a", "A"]),
        ('path,label\n"art/dog/b,c.jpg","dog, small"', ["dog, small"]),
        (f"path,label\n{CAT},007\n{DOG},7", ["007", "7"]),
        (f"{CAT} 0.000e+00\n{DOG} 1.000e+00", ["cat", "dog"]),
        (f"label,path\n#1,{CAT}\n#2,{DOG}", ["#1", "#2"]),
    ],
)
@pytest.mark.parametrize("name", ["list.txt", "list.csv"])
def test_labels(read, text, labels, name):
    assert [label for _, label in read(text, name)] == labels


def test_comma_in_a_listed_path(read):
    assert read("art/dog/b,c.jpg") == [("art/dog/b,c.jpg", None)]


def test_names_and_absolute_paths(root, read):
    read(f"./{CAT}\n{root / DOG}\n")
    assert [entry.name for entry in iter_images(root / "list.txt")] == [f"./{CAT}", str(root / DOG)]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["NA", None], ["NA", None]), ([1, 0], ["cat", "dog"]), ([1.0, float("nan")], ["cat", None])],
)
def test_parquet(root, labels, expected):
    pq.write_table(pa.table({"label": labels, "path": [CAT, DOG]}), root / "t.parquet")
    assert [entry.label for entry in find_images(root / "t.parquet").entries] == expected


def test_missing_files_are_reported_together(read):
    with pytest.raises(UserError, match=r"(?s)2 of 3.*line 1: art/x\.jpg.*line 4: art/y\.jpg"):
        read(f"art/x.jpg 0\n{CAT} 1\n\nart/y.jpg 0\n")


def test_same_name_in_another_domain_is_not_taken(read):
    with pytest.raises(UserError, match="missing"):
        read("photo/cat/a 1.jpg 0", "art/list.txt")


def test_one_file_under_two_labels(read):
    text = f"{CAT} cat\n{DOG} dog\nart/dog/../cat/a 1.jpg dog\n"
    with pytest.raises(UserError, match="'cat' on line 1, 'dog' on line 3"):
        read(text)
    assert read(text, labelled=False) == [(CAT, None), (DOG, None)]


def test_repeated_file_counts_once(root, read):
    assert read(f"{CAT}\n./{CAT} cat\n") == [(CAT, "cat")]
    assert find_images(root / "list.txt").skipped[0].reason == "listed twice (lines 1 and 2)"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", f"{CAT},cat,train", "line 1: cannot tell which"),
        ("t.txt", f"{CAT} 0 1 0", "line 1: several values"),
        ("t.csv", f"path,label\n{CAT},cat, big", "line 2: 3 values"),
        ("t.csv", f'path,label\n{CAT},"cat\n{DOG},dog', "line 2.*unclosed quote"),
        ("t.csv", f"path,label,label\n{CAT},a,b", "two columns"),
        ("t.csv", "id,label\n1,cat", "no column of image paths"),
        ("t.csv", "path,label\n,cat", r"line 2: \(no path\)"),
        ("t.csv", "label,path\n#1,gone.jpg", "line 2: gone.jpg"),
        ("t.csv", f"path,label\n{CAT},0\n{DOG},#REF!", "line 3: '#REF!'"),
        ("t.csv", f"path,label\n{CAT},cat\0", r"line 2: 'cat\\x00'"),
        ("t.csv", f"path,label\n{CAT},0\nTotal,1", "line 3: Total"),
        ("t.parquet", "text", "not a readable Parquet"),
        ("t.xlsx", "PK", "CSV UTF-8"),
        ("t.txt", "\0\0x" * 500, "t.txt"),
    ],
)
def test_refusals(read, name, text, message):
    with pytest.raises(UserError, match=message):
        read(text, name)


@pytest.mark.parametrize(
    ("name", "images", "classes", "first"),
    [
        ("office31/dslr_list.txt", 498, 31, "calculator"),
        ("office-home/Art.txt", 2427, 65, "Drill"),
        ("domainnet/clipart_test.txt", 14604, 345, "aircraft_carrier"),
        ("visda/validation_every50th.txt", 1108, 12, "aeroplane"),
        ("visda/test_every100th.txt", 724, 0, None),
    ],
)
def test_benchmark_lists(tmp_path, real_data, name, images, classes, first):
    text = (real_data / "lists" / name).read_text()
    for line in text.splitlines():
        path = tmp_path / line.split()[0]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (tmp_path / "list.txt").write_text(text)
    labels = [entry.label for entry in find_images(tmp_path / "list.txt").entries]
    assert (len(labels), len(set(labels) - {None}), labels[0]) == (images, classes, first)


def test_a_real_list_agrees_with_its_folders(real_data):
    entries = find_images(real_data / "pacs/cartoon_skewed.txt").entries
    counts = Counter(entry.label for entry in entries).values()
    assert (sum(counts), min(counts), max(counts)) == (205, 3, 60)
    assert all(entry.label == entry.path.parent.name for entry in entries)
