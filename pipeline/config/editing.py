"""Changing params.yaml from the command line, keeping its comments."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAMLError

from pcam.config.overrides import CLASS_NAME_KEY, override
from pcam.config.yaml_text import dump_yaml, parse_for_editing, parse_yaml
from pcam.errors import UserError
from pcam.hashing import digest
from pcam.inputs.domain import absolute_path, domain_names
from pcam.inputs.find import UNION_SUFFIX

from ..store.layout import BASELINE

_PATH_KEYS = re.compile(r"(method\.[^.]+\.)?backbone\.(name|weights)|(domains|held_out)\..+")


class ParamsEditor:
    """Paths that the user gives are relative to the shell, and stored ones to `workspace`."""

    def __init__(self, text: str, workspace: Path) -> None:
        self._original, self._workspace = text, workspace
        self._params = parse_for_editing(text)
        self.unions: dict[Path, list[str]] = {}
        """Files that the settings now name and that are yet to be written, with their paths."""

    @property
    def text(self) -> str:
        edited = dump_yaml(self._params)
        return self._original if parse_yaml(edited) == parse_yaml(self._original) else edited

    @property
    def values(self) -> dict[str, Any]:
        return parse_yaml(self.text)

    def set(self, key: str, value: Any) -> None:
        override(self._params, key, value)

    def assign(self, assignment: str) -> None:
        key, equals, text = assignment.partition("=")
        if not equals or not all(key.split(".")):
            raise UserError(f"--set needs KEY=VALUE, such as adapt.steps=200, not '{assignment}'.")
        if CLASS_NAME_KEY.fullmatch(key):
            self.set(key, text)
        elif _PATH_KEYS.fullmatch(key):
            self.set(key, self._name_or_path(text))
        else:
            try:
                value = parse_yaml(text)
            except YAMLError as error:
                raise UserError(
                    f"The value of {key} in --set is not valid YAML:\n{error}"
                ) from None
            if key in ("teachers.encoders", "target_labels") and isinstance(value, list):
                value = [self._name_or_path(str(each)) for each in value]
            elif key == "teachers.patches" and isinstance(value, str):
                value = self._name_or_path(value)
            self.set(key, value)

    def choose_methods(self, names: str) -> None:
        chosen = [name.strip() for name in names.split(",") if name.strip()]
        self.set("methods", list(dict.fromkeys([BASELINE, *chosen])))

    def add_variants(self, variants: Mapping[str, Any]) -> None:
        """An entry that is there already stays as the user left it."""
        for name, entry in variants.items():
            if name not in self._params["method"]:
                self.set(f"method.{name}", entry)
        self.set("methods", list(dict.fromkeys([*self.values["methods"], *variants])))

    def choose_task(self, source: Path, target: Path, *more_sources: Path) -> None:
        paths = [self._stored_path(path) for path in (source, target)]
        names = domain_names([source, *more_sources], target)
        if more_sources:
            paths[0] = self._unite([source, *more_sources])
        domains = dict(zip(names, paths, strict=True))
        before = self.values
        kept = {
            name: path
            for name, path in (before.get("held_out") or {}).items()
            if name == names[1] and before["domains"].get(name) == domains[name]
        }
        if domains[names[1]] not in before["domains"].values():
            self._params.pop("target_labels", None)
        self.set("domains", domains)
        self.set("held_out", kept)
        self.set("sources", [names[0]])
        self.set("tasks", [{"source": names[0], "target": names[1]}])
        self.set("embedded", [])
        self._params.pop("benchmark", None)

    def hold_out(self, path: Path) -> None:
        targets = {task["target"] for task in self._params["tasks"]}
        if len(targets) != 1:
            raise UserError("--held-out needs one target. Use --set held_out.NAME=PATH for each.")
        self.set("held_out", {targets.pop(): self._stored_path(path)})

    def add_target_labels(self, paths: Sequence[Path]) -> None:
        """Earlier rounds' labels stay, and where files differ the last one counts."""
        added = [self._stored_path(path) for path in paths]
        kept = [each for each in self.values.get("target_labels") or () if each not in added]
        self.set("target_labels", [*kept, *dict.fromkeys(added)])

    def _unite(self, sources: list[Path]) -> str:
        """The file of the domain that the sources make together."""
        stored = [str(Path(os.pardir, self._stored_path(each))) for each in sources]
        # Named by its content, so that an earlier params.yaml keeps its meaning.
        file = Path("data", f"{digest(stored)[:8]}{UNION_SUFFIX}")
        self.unions[self._workspace / file] = stored
        return str(file)

    def _name_or_path(self, text: str) -> str:
        is_file = text not in ("", "pretrained", "random") and Path(text).expanduser().exists()
        return self._stored_path(Path(text)) if is_file else text

    def _stored_path(self, given: Path) -> str:
        path, workspace = absolute_path(given), absolute_path(self._workspace)
        if not path.exists():
            raise UserError(
                f"{given} does not exist. Give a folder of images, a list file or a table."
            )
        if workspace.resolve().is_relative_to(path.resolve()):
            raise UserError(f"The workspace would lie inside {given}. Choose one outside it.")
        return str(path.relative_to(workspace) if path.is_relative_to(workspace) else path)


def differences(before: Any, after: Any, key: str = "") -> Iterator[str]:
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for name in {**before, **after}:
            yield from differences(before.get(name), after.get(name), f"{key}.{name}".lstrip("."))
    elif before != after:
        yield f"{key}: {_shown(before)} -> {_shown(after)}"


def _shown(value: Any) -> str:
    return "unset" if value is None else str(value)
