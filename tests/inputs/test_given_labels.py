import pytest

from pcam.errors import UserError
from pcam.inputs.domain import DataSettings, index_domain
from pcam.inputs.given_labels import with_given_labels
from tests.toy import write_domain


@pytest.fixture
def given(tmp_path):
    """Takes files as lists of labels for the target's first images, and gives what they mean."""
    target = write_domain(tmp_path / "target", 1, ("monday", "tuesday"), count=3)

    def read(*files, classes=("red", "green", "=blue"), mapping=None):
        write_domain(tmp_path / "source", 0, classes, count=2)
        paths = [tmp_path / f"{number}.csv" for number in range(len(files))]
        for path, labels in zip(paths, files, strict=True):
            rows = (f"{image},{label},red" for image, label in zip(target, labels, strict=False))
            path.write_text("\n".join(["path,label,guess", *rows]))
        domain = with_given_labels(
            index_domain([tmp_path / "source"], "s", 0),
            paths,
            DataSettings(max_unreadable=0, class_mapping=mapping or {}),
        )
        found = {i.entry.path: i.entry.label for i in domain.images if i.sha256 in domain.given}
        assert len(domain.images) == 2 * len(classes) + len(found)
        return [found[path] for path in target if path in found]

    return read


def test_typed_labels_find_their_classes(given):
    labels = ["RED", "", "'=blue", "Unknown", "(unknown)", "lime"]
    assert given(labels, mapping={"lime": "green"}) == ["red", "=blue", None, None, "green"]


def test_a_new_class_has_one_spelling_over_files_and_a_typo_is_named(given, caplog):
    assert given(["Teal", "gren"], ["", "", "teal"]) == ["Teal", "gren", "Teal"]
    assert "If you meant 'green'" in caplog.text


def test_the_last_file_decides(given):
    assert given(["red", "red"], ["green"]) == ["green", "red"]


def test_a_class_called_unknown_stays_a_class(given):
    assert given(["unknown", "(unknown)"], classes=("a", "unknown")) == ["unknown", None]


def test_numbers_are_classes_and_never_the_targets_folders(given):
    assert given(["7", "", "", "8"], classes=("07", "08")) == ["07", "08"]


@pytest.mark.parametrize(
    ("labels", "message"), [(["", ""], "No image in .* has a label"), (["1", "2"], "are numbers")]
)
def test_a_file_that_teaches_nothing_is_refused(labels, message, given):
    with pytest.raises(UserError, match=message):
        given(labels)
