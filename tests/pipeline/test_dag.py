import re
import sys
from pathlib import Path

import pytest

from pcam.config.yaml_text import parse_yaml
from pcam.imports import import_closure
from pcam.methods import NAMES
from pipeline.stages.code import stage_hashes
from tests.workspaces import ROOT, call

STAGES = {
    name: stage.get("do", stage)
    for name, stage in parse_yaml((ROOT / "dvc.yaml").read_text())["stages"].items()
}
HASHES = stage_hashes()


def stages_importing(prefix):
    return {name for name, code in HASHES.items() if any(f.startswith(prefix) for f in code.files)}


@pytest.mark.parametrize("name", sorted(STAGES.keys() - {"link", "code"}))
def test_a_stage_depends_on_its_own_hash_and_on_no_source(name):
    module = re.search(r"stage\.sh (\w+)", STAGES[name]["cmd"])[1]
    code = [dep for dep in STAGES[name]["deps"] if "code" in dep]
    assert code == [f"out/code/{module}.json"]
    assert f"pipeline/stages/{module}.py" in HASHES[module].files


def test_no_source_file_is_named():
    assert STAGES["code"]["deps"] == ["${code}/pcam", "${code}/pipeline", "out/linked.json"]
    assert ".py" not in (ROOT / "dvc.yaml").read_text()


@pytest.mark.parametrize("name", ["pretrain", "report"])
def test_a_hash_covers_all_that_python_really_imports(name):
    program = f"import sys, pipeline.stages.{name}\n"
    program += "for module in [*sys.modules.values()]: print(getattr(module, '__file__', ''))"
    files = [Path(line) for line in call(sys.executable, "-c", program, cwd=ROOT).splitlines()]
    ours = {
        f.relative_to(ROOT).as_posix()
        for f in files
        if {ROOT / "pcam", ROOT / "pipeline"} & {*f.parents}
    }
    assert len(ours) > 10
    assert ours <= HASHES[name].files.keys()


def test_only_validate_depends_on_an_adapting_method():
    for name in NAMES[1:]:
        assert stages_importing(f"pcam/methods/{name}.py") == {"validate"}


def test_the_report_and_its_templates_reach_no_training():
    assert stages_importing("pipeline/reporting/") == {"illustrate", "report"}
    assert stages_importing("pipeline/reporting/markup/style.css") == {"illustrate", "report"}
    assert stages_importing("pipeline/tracking/") == {"publish"}
    assert stages_importing("pcam/config/presets/") == {"validate"}


def test_editing_the_teachers_retrains_no_source_model():
    for path in ("pcam/labelling/teachers.py", "pcam/encoders/frozen.py"):
        assert "label" in stages_importing(path)
        assert not stages_importing(path) & {"backbone", "reference", "pretrain", "extract"}


def test_a_new_labeller_reruns_other_stages_only_through_its_labels():
    assert stages_importing("pcam/steps/label.py") == {"label"}


def test_no_stage_that_trains_or_chooses_depends_on_target_labels():
    labels = Path("out/index/domains/${item.task.target}/labels.parquet")
    readers = [n for n, s in STAGES.items() if any(map(labels.is_relative_to, s.get("deps", ())))]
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
    assert import_closure(["top.inner.first"], lambda top: [tmp_path] * (top == "top")) == set(
        map(Path, [*files][:4])
    )
