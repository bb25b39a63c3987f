"""deploy/light, in an environment that has only the packages that it asks for."""

import shutil
import sysconfig
import tomllib
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement

from benchmarks.light_install import ADAPT, COMMANDS, write_images
from tests.workspaces import ROOT, call, copy_sources, install, read_rows

LIGHT, FULL = (
    tomllib.loads((ROOT / e / "pyproject.toml").read_text()) for e in ("deploy/light", "")
)


def needed(requirements, found):
    for each in requirements:
        name = distribution(each.name).name
        if extras := {"", *each.extras} - found.setdefault(name, set()):
            found[name] |= extras
            wanted = [*map(Requirement, distribution(name).requires or ())]
            applying = [
                other
                for other in wanted
                if not other.marker or any(other.marker.evaluate({"extra": e}) for e in extras)
            ]
            needed(applying, found)
    return found


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("light")
    shutil.copytree(ROOT / "deploy/light", copy_sources(home / "project") / "deploy/light")
    install(home / "project/deploy/light", home / "env")
    shutil.rmtree(home / "project")
    (packages,) = home.glob("env/lib/python*/site-packages")
    (packages / "borrowed.pth").unlink()
    for name in needed(map(Requirement, LIGHT["project"]["dependencies"]), {}):
        for top in {file.parts[0] for file in distribution(name).files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(f"{sysconfig.get_path('purelib')}/{top}")
    write_images(home)
    return home


def test_it_is_the_full_project_with_fewer_packages():
    light, full = LIGHT["project"], FULL["project"]
    offered = {*full["dependencies"], *full["optional-dependencies"]["onnx"]}
    assert set(light["dependencies"]) < offered
    assert all(light[key] == full[key] for key in ("version", "requires-python", "scripts"))
    assert LIGHT["tool"]["setuptools"]["package-data"] == FULL["tool"]["setuptools"]["package-data"]


def test_it_adapts_predicts_and_exports_and_says_what_it_lacks(home):
    assert not [*home.glob("env/lib/*/*/dvc"), *home.glob("env/lib/*/*/mlflow")]
    commands = f"from pcam_pipeline.cli import main\nfor each in {COMMANDS}: main(each)"
    call(home / "env/bin/python", "-I", "-c", ADAPT + commands, cwd=home)
    rows = read_rows(home / "predictions.csv")
    assert [row["label"] for row in rows] == ["bright"] * 12 + ["dark"] * 12
    assert (home / "int8.onnx").stat().st_size < (home / "model.onnx").stat().st_size / 2
    assert "the light install lacks" in call(home / "env/bin/pcam", "run", "w", cwd=home, status=2)
