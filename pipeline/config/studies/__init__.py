"""Studies: ready-made sets of variants to add to a workspace."""

from pathlib import Path

from pcam.config.presets import check_choice

_FOLDER = Path(__file__).parent


def study_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def study_text(name: str) -> str:
    check_choice("study", name, study_names())
    return (_FOLDER / f"{name}.yaml").read_text(encoding="utf-8")
