"""`pcam init`."""

from collections.abc import Sequence
from pathlib import Path

from pcam.config.presets import preset_text
from pcam.config.yaml_text import parse_yaml
from pcam.errors import UserError

from ..config.data_sets import write_lists
from ..config.editing import ParamsEditor
from ..config.studies import study_text
from ..config.workspace import claiming, refuse_clashes, set_up
from ..store import layout
from ..store.params import read_params


def run(
    folder: Path, preset: str | None, data: Path | None = None, studies: Sequence[str] = ()
) -> None:
    refuse_clashes(folder)
    with claiming(folder) as claim:
        text, path = preset_text(preset or "digits"), folder / layout.PARAMS
        if path.exists():
            if preset not in (None, read_params(path).get("preset")):
                raise UserError(
                    f"{path} is there already, and not from the preset '{preset}'. Remove it, or "
                    "choose another folder."
                )
            text = path.read_text(encoding="utf-8")
            print(f"Keeping your {path}.")
        editor = ParamsEditor(text, folder)
        for study in studies:
            editor.add_variants(parse_yaml(study_text(study)))
        if data is not None:
            write_lists(editor.values, data, folder)
        claim()
        set_up(folder, editor.text)
    print(f"{folder} is a workspace. Edit its params.yaml, then run `dvc repro` there.")
