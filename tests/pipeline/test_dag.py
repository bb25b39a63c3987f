import re
from pathlib import Path

import pytest

from pcam.methods import NAMES
from pipeline.editing import parse_yaml
from pipeline.imports import import_closure
from tests.workspaces import ROOT

STAGES = {
    name: stage.get("do", stage)
    for name, stage in parse_yaml((ROOT / "dvc.yaml").read_text())["stages"].items()
}
CACHED = [name for name, stage in STAGES.items() if not stage.get("always_changed")]
# These hold names and messages, and cannot change a result.
INERT = re.compile(r".*/__init__\.py|pcam/errors\.py|pcam/progress\.py")


def imports_of(name):
    module = re.search(r"stage\.sh (\w+)", STAGES[name]["cmd"])[1]
    imported = import_closure(f"pipeline.stages.{module}", ROOT)
    if name == "extract":  # loading the source model imports its method by name
        imported |= import_closure("pcam.methods.source_only", ROOT)
    return imported


def code_of(name):
    deps = STAGES[name]["deps"]
    return [Path(dep.removeprefix("${code}/")) for dep in deps if dep.startswith("${code}")]


@pytest.mark.parametrize("name", CACHED)
def test_a_stage_depends_on_all_that_it_imports(name):
    needed = [path for path in imports_of(name) if not INERT.fullmatch(path.as_posix())]
    assert [p for p in needed if not any(map(p.is_relative_to, code_of(name)))] == []


@pytest.mark.parametrize("name", CACHED)
def test_a_stage_depends_on_no_code_that_it_does_not_import(name):
    imported = imports_of(name)
    assert [dep for dep in code_of(name) if not any(p.is_relative_to(dep) for p in imported)] == []


def test_only_validate_depends_on_an_adapting_method():
    files = [Path(f"pcam/methods/{name}.py") for name in NAMES[1:]]
    depending = [n for n in CACHED if any(f.is_relative_to(d) for f in files for d in code_of(n))]
    assert depending == ["validate"]


def test_no_stage_that_trains_or_chooses_depends_on_target_labels():
    labels = Path("out/index/domains/${item.task.target}/labels.parquet")
    readers = [n for n, s in STAGES.items() if any(map(labels.is_relative_to, s["deps"]))]
    # preflight reads class names for its warnings, and the stages after it see a constant.
    # The other two feed the report alone.
    assert readers == ["preflight", "evaluate", "illustrate"]


def test_the_closure_follows_relative_and_nested_imports(tmp_path):
    files = {
        "top/__init__.py": "",
        "top/inner/first.py": "import os\nfrom ..second import a\ndef f():\n from . import third",
        "top/inner/third.py": "if TYPE_CHECKING:\n import top.unused",
        "top/second.py": "",
        "top/unused.py": "",
    }
    (tmp_path / "top/inner").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert import_closure("top.inner.first", tmp_path) == set(map(Path, list(files)[:4]))
