"""Writes, for each stage, one hash of the code that it imports. Only this stage depends on sources.

It runs early, so it also checks what the stages before `validate` rely on.
"""

import pkgutil
from pathlib import Path

from pcam.files import write_json
from pcam.methods import NAMES, method_module

from ..config.templates import refuse_outdated_dag
from ..config.watching import check_watched
from ..store import layout
from ..store.code import CodeHash
from ..store.recommended import keep_last_good
from ..store.stage import Stage


def run(stage: Stage) -> None:
    refuse_outdated_dag(Path())
    keep_last_good(Path())  # after an upgrade, before any stage removes a model
    stage.param("watch")
    write_json(layout.WATCHED / "names.json", {"names": check_watched(stage.params).watch})
    hashes = stage_hashes()
    stage.code({file: each for code in hashes.values() for file, each in code.files.items()})
    for name, code in hashes.items():
        code.write(CodeHash.file(name))


def stage_hashes() -> dict[str, CodeHash]:
    names = {module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])}
    names -= {"__main__", "parts", "link", "code"}
    modules = {name: [f"pipeline.stages.{name}"] for name in sorted(names)}
    # Other stages reach a method's code through its plan, so that editing one reruns no other.
    modules["validate"] += map(method_module, NAMES)
    return {name: CodeHash.of(each) for name, each in modules.items()}
