"""Turns users' text into keys, names and values that MLflow takes, changing none that it takes."""

import re
from collections.abc import Iterable

from pcam.hashing import digest

_LONGEST_KEY, _LONGEST_VALUE = 250, 6000
_KEPT_END = 40
_REFUSED_IN_KEY = re.compile(r"[^/\w.\- :]|^\.\.")
_PATH_STEPS = ("", ".", "..")


def as_key(text: str) -> str:
    """Of a parameter or a metric. It depends on nothing else, so it is the same in every run."""
    parts = _REFUSED_IN_KEY.sub("_", text).split("/")
    key = "/".join("_" if part in _PATH_STEPS else part for part in parts)
    return as_name(key if key == text else f"{key}-{mark(text)}", _LONGEST_KEY)


def as_name(text: str, longest: int) -> str:
    """A long one loses some of its middle, and still differs from all others."""
    if len(name := _storable(text)) <= longest:
        return name
    end = f"...{mark(text)}...{name[-_KEPT_END:]}"
    return name[: longest - len(end)] + end


def as_value(value: object) -> str:
    """Of a parameter or a tag."""
    return _storable(str(value))[:_LONGEST_VALUE]


def as_parameters(settings: Iterable[tuple[str, object]]) -> dict[str, str]:
    """Where several want one key, the last that needs no change has it, and the rest get marks."""
    parameters: dict[str, str] = {}
    for text, value in sorted(settings, key=lambda each: as_key(each[0]) == each[0])[::-1]:
        key = as_key(text)
        while key in parameters:
            key = as_key(f"{key}-{mark(key)}")
        parameters[key] = as_value(value)
    return parameters


def mark(original: object) -> str:
    """Keeps apart what cleaning or cutting has made alike."""
    return digest(original)[:8]


def _storable(text: str) -> str:
    """File names need not be UTF-8, which every store demands, and PostgreSQL refuses nulls."""
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
