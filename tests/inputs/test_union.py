import pytest

from pcam.errors import UserError
from pcam.files import write_json
from pcam.inputs.find import find_all, find_images
from tests.toy import write_domain


def test_a_file_of_sources_follows_its_folders_and_counts_a_file_once(tmp_path):
    first = write_domain(tmp_path / "a", 0, ("alarm_clock", "bed"), count=1)
    (tmp_path / "b.txt").write_text("a/bed/10.png Bed\n")
    write_json(
        tmp_path / "data/x.sources.json", {"paths": ["../a", "../b.txt", str(tmp_path / "c")]}
    )
    later = write_domain(tmp_path / "c", 1, ("Alarm Clock", "chair"), count=1)
    entries = find_images(tmp_path / "data/x.sources.json").entries
    labels = ["alarm_clock", "bed", "alarm_clock", "chair"]
    assert [(e.path, e.label) for e in entries] == list(zip(first + later, labels, strict=True))


def test_a_source_without_labels_or_with_contrary_ones_is_refused(tmp_path):
    write_domain(tmp_path / "a", 0)
    with pytest.raises(UserError, match="red has no labelled images"):
        find_all([tmp_path / "a", tmp_path / "a/red"])
    (tmp_path / "b.txt").write_text("a/red/00.png blue\n")
    with pytest.raises(UserError, match="is both 'red' and 'blue'"):
        find_all([tmp_path / "a", tmp_path / "b.txt"])


@pytest.mark.parametrize("paths", [[], "a", [1], ["x.sources.json"]])
def test_a_bad_file_of_sources_is_refused(paths, tmp_path):
    write_json(tmp_path / "x.sources.json", {"paths": paths})
    with pytest.raises(UserError, match=r"x\.sources\.json"):
        find_images(tmp_path / "x.sources.json")
