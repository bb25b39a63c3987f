"""Changing nested settings by a dotted key, such as `adapt.steps`."""

import re
from typing import Any

from pcam.errors import UserError

CLASS_NAME_KEY = re.compile(r"(data\.class_mapping|teachers\.descriptions)\.(.+)")
_OTHER_LENGTH = {"steps": "epochs", "epochs": "steps"}


def override(values: dict[str, Any], key: str, value: Any) -> None:
    """In place. Setting `steps` removes `epochs` beside it, and the other way round."""
    named = CLASS_NAME_KEY.fullmatch(key)  # a class name may hold dots
    *parents, last = [*named[1].split("."), named[2]] if named else key.split(".")
    section = values
    for part in parents:
        if section.get(part) is None:
            section[part] = {}
        section = section[part]
        if not isinstance(section, dict):
            raise UserError(f"Cannot set '{key}': '{part}' holds no settings. Set all of it.")
    if section.get(last, ...) != value:
        section[last] = value
    if value is not None and last in _OTHER_LENGTH and not named:
        section.pop(_OTHER_LENGTH[last], None)
