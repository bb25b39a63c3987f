"""YAML 1.2, as DVC reads it."""

import io
from typing import Any

from ruamel.yaml import YAML


def parse_yaml(text: str) -> Any:
    return YAML(typ="safe").load(text)


def parse_for_editing(text: str) -> Any:
    """Values that remember their comments and style, for `dump_yaml`."""
    return _keeping_style().load(text)


def dump_yaml(values: Any) -> str:
    stream = io.StringIO()
    _keeping_style().dump(values, stream)
    return stream.getvalue()


def _keeping_style() -> YAML:
    yaml = YAML()
    yaml.indent(sequence=4, offset=2)
    yaml.width, yaml.preserve_quotes = 4096, True
    return yaml
