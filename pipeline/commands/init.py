"""`pcam init`."""

from pathlib import Path

from pcam.errors import UserError

from ..common import layout
from ..common.params import read_params
from ..presets import preset_text
from ..workspace import set_up


def run(folder: Path, preset: str | None) -> None:
    text, path = preset_text(preset or "digits"), folder / layout.PARAMS
    if path.exists():
        if preset not in (None, read_params(path).get("preset")):
            raise UserError(
                f"{path} is there already, and not from the preset '{preset}'. Remove it, or "
                "choose another folder."
            )
        text = path.read_text(encoding="utf-8")
        print(f"Keeping your {path}.")
    set_up(folder, text)
    print(f"{folder} is a workspace. Edit its params.yaml, then run `dvc repro` there.")
