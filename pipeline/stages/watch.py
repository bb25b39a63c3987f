"""Runs every time, and changes its output when files that DVC cannot see have changed."""

from ..config.watching import Watch, check_watched, signature
from ..store import layout
from ..store.method_code import look_in_workspace
from ..store.stage import Stage


def run(stage: Stage, name: Watch) -> None:
    check_watched(stage.params)
    look_in_workspace(stage)
    signature(name, stage.params).write(layout.WATCHED / f"{name}.json")
