import pytest

from pcam.files import replacing


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(ZeroDivisionError), replacing(path) as draft:
        draft.write_text("new")
        draft.write_text(str(1 / 0))
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("file", "old")]


def test_files_beside_the_draft_arrive_with_it(tmp_path):
    with replacing(tmp_path / "new/model.onnx") as draft:
        draft.write_text("graph")
        draft.with_name("model.onnx.data").write_text("weights")
        assert not (tmp_path / "new/model.onnx").exists()
    found = {each.name: each.read_text() for each in (tmp_path / "new").iterdir()}
    assert found == {"model.onnx": "graph", "model.onnx.data": "weights"}
