"""Ready-made params.yaml files."""

from difflib import get_close_matches
from pathlib import Path

from pcam.errors import UserError

_FOLDER = Path(__file__).parent


def preset_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def preset_text(name: str) -> str:
    names = preset_names()
    if name not in names:
        nearest = "".join(f" Did you mean '{n}'?" for n in get_close_matches(name, names, n=1))
        raise UserError(f"Unknown preset '{name}'.{nearest} Choose from: {', '.join(names)}.")
    return (_FOLDER / f"{name}.yaml").read_text(encoding="utf-8")
