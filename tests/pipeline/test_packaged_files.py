"""The package has its own copies of three files, so that editing a clone changes no preset."""

import pytest

from tests.workspaces import ROOT, call


def test_no_packaged_file_is_a_link():
    paths = [path for package in ("pcam", "pipeline") for path in (ROOT / package).rglob("*")]
    assert [path for path in paths if path.is_symlink()] == []


@pytest.mark.parametrize(("own", "packaged"), [("dvc", "dag"), ("prefect", "deployments")])
def test_a_workspace_gets_the_clones_definitions(own, packaged):
    copy = ROOT / f"pipeline/config/workspace_files/{packaged}.yaml"
    assert copy.read_text() == (ROOT / f"{own}.yaml").read_text(), f"Copy {own}.yaml to {copy}."


def test_the_committed_settings_are_the_digits_preset():
    committed = call("git", "show", "HEAD:params.yaml", cwd=ROOT)
    assert committed == (ROOT / "pcam/config/presets/digits.yaml").read_text()
