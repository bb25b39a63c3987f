"""Reading params.yaml as DVC does, as YAML 1.2."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAMLError

from pcam.config.yaml_text import parse_yaml
from pcam.errors import UserError
from pcam.files import check_version

from .layout import PARAMS, Run

FORMAT_VERSION = 1


def read_params(path: Path = PARAMS) -> dict[str, Any]:
    try:
        params = parse_yaml(path.read_text(encoding="utf-8"))
    except FileNotFoundError:
        raise UserError(
            f"There is no {path}. Run this in a workspace, which `pcam init DIR` makes."
        ) from None
    except (YAMLError, UnicodeError) as error:
        raise UserError(f"{path} is not valid YAML. Mend it:\n{error}") from None
    version = params.get("format_version") if isinstance(params, dict) else None
    check_version(version, FORMAT_VERSION, path)
    return params


def lookup(params: Mapping[str, Any], key: str) -> Any:
    """The value under a dotted key, or None."""
    value: Any = params
    for part in key.split("."):
        value = value.get(part) if isinstance(value, Mapping) else None
    return value


def all_runs(params: Mapping[str, Any]) -> list[Run]:
    return [
        Run(task["source"], task["target"], method, seed)
        for task in params["tasks"]
        for seed in params["seeds"]
        for method in params["methods"]
    ]
