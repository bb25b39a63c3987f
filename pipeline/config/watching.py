"""The inputs that DVC cannot see: behind lists and links, local weights, and outside methods."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from pcam.config.benchmarks import BENCHMARKS
from pcam.data.packed import table_of
from pcam.errors import UserError
from pcam.hashing import digest
from pcam.inputs.columns import Columns
from pcam.inputs.domain import list_domain
from pcam.inputs.find import UNION_SUFFIX, check_columns, iter_images, union_paths
from pcam.inputs.walk import check_depth
from pcam.methods import installed_methods, outside_address
from pcam.settings import Settings, parse

from ..store import layout
from ..store.method_code import method_hashes
from ..store.params import lookup
from ..store.record import Record
from ..store.stage import stat_signature

Watch = Literal["images", "weights", "methods"]


class Signature(Record):
    """Changes when the watched files do. None where they are not watched."""

    signature: str | None


class WatchedSettings(Settings):
    """What watching reads of params.yaml, which it does before `validate` has checked the rest."""

    domains: dict[str, str]
    held_out: dict[str, str]
    methods: list[str]
    method: dict[str, dict[str, Any]]
    method_folders: list[str] = Field(default_factory=list)
    target_labels: list[str] = Field(default_factory=list)
    watch: list[Watch]


def check_watched(params: Mapping[str, Any]) -> WatchedSettings:
    return parse(
        WatchedSettings, {k: params[k] for k in WatchedSettings.model_fields if k in params}
    )


def signature(name: Watch, params: Mapping[str, Any]) -> Signature:
    if name == "methods":
        code = [method_hashes(address) for address in outside_methods(params)]
        return Signature(signature=digest([code, installed_methods()]))
    if name == "weights":
        files = local_weights(params)
    else:
        # Given images take their white level from the target, which the source's index cannot name.
        hiding = (p for p in data_paths(params) if label_paths(params) or hides_images(p))
        files = [file for path in hiding for file in _files_behind(path, chosen_columns(params))]
        files += label_paths(params)
    real = [file.resolve() for file in files]  # the same from a cluster's clone
    return Signature(signature=stat_signature(*real))


def _files_behind(path: Path, columns: Columns) -> list[Path]:
    """Its images, and the tables that hold them or may label them."""
    if path.name.endswith(UNION_SUFFIX):
        parts = union_paths(path)
        return [
            *filter(Path.is_file, parts),
            *(f for p in parts for f in _files_behind(p, columns)),
        ]
    others: list[Path] = []
    entries = iter_images(path, lambda skipped: others.append(path / skipped.path), columns)
    images = dict.fromkeys(table_of(entry.path) or entry.path for entry in entries)
    return [*images, *filter(Path.is_file, others)]


def chosen_columns(params: Mapping[str, Any]) -> Columns:
    return parse(Columns, {k: lookup(params, f"data.{k}") for k in Columns.model_fields}, "data")


def outside_methods(params: Mapping[str, Any]) -> list[str]:
    """The `module:Class` of each method to run that is not pcam's own."""
    bases = (params["method"].get(name, {}).get("base", name) for name in params["methods"])
    return sorted({address for base in bases if (address := outside_address(str(base)))})


def data_paths(params: Mapping[str, Any]) -> list[Path]:
    domains = [Path(path) for key in ("domains", "held_out") for path in params[key].values()]
    return domains + label_paths(params)


def label_paths(params: Mapping[str, Any]) -> list[Path]:
    return [Path(path) for path in params.get("target_labels") or ()]


def hides_images(path: Path) -> bool:
    if not path.is_dir():
        return path.exists()
    return any(
        (parent / name).is_symlink() for parent, folders, _ in _walk(path) for name in folders
    )


def _walk(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """All that DVC will hash, which has no limit on depth of its own."""
    for parent, folders, files in os.walk(root):
        check_depth(root, len(Path(parent).parts) - len(root.parts))
        yield Path(parent), folders, files


def check_data_paths(params: Mapping[str, Any], workspace: Path = Path()) -> None:
    for path in [] if params["embedded"] else data_paths(params):
        if (workspace / path).exists():
            refuse_broken_links(workspace / path)
        elif path in label_paths(params):
            raise UserError(f"{path} does not exist. Put it back, or mend 'target_labels'.")
        elif benchmark := lookup(params, "benchmark.name"):
            raise UserError(f"{path} does not exist. {BENCHMARKS[benchmark].directions}")
        else:
            raise UserError(f"{path} does not exist. Mend its entry in 'domains' or 'held_out'.")
    if not params["embedded"]:
        check_columns([workspace / path for path in data_paths(params)], chosen_columns(params))


def check_given_path(path: Path, columns: Columns) -> None:
    """Without decoding an image or importing torch, so that a refusal comes at once."""
    if path.is_dir():
        refuse_broken_links(path)
    else:
        list_domain(path, columns)


def refuse_broken_links(folder: Path) -> None:
    """DVC cannot hash a folder that holds one."""
    files = (parent / name for parent, _, names in _walk(folder) for name in names)
    if broken := sorted(str(path) for path in files if not path.exists()):
        raise UserError(
            f"{len(broken)} links in {folder} lead nowhere. Mend or remove them:\n  "
            + "\n  ".join(broken[:100])
        )


def local_weights(params: Mapping[str, Any]) -> list[Path]:
    """Of the teachers, the backbone, those that methods have for themselves, and `start_from`."""
    teachers = lookup(params, "teachers.encoders")
    named = [*(teachers if isinstance(teachers, list) else ()), lookup(params, "teachers.patches")]
    found = [Path(str(name)) for name in named if name and Path(str(name)).is_dir()]
    for section in (params, *params["method"].values()):
        weights, name = lookup(section, "backbone.weights"), lookup(section, "backbone.name")
        if weights not in (None, "pretrained", "random"):
            found.append(Path(str(weights)))
        elif name and Path(str(name)).is_dir():
            found.append(Path(str(name)))
    if start_from := params.get("start_from"):
        found.append(Path(str(start_from), layout.MODELS))
    return found


def path_out_of_workspace(params: Mapping[str, Any]) -> Path | None:
    """One that starts with `..`, which leads elsewhere from a copy of the workspace."""
    folders = map(Path, params.get("method_folders") or ())
    paths = (*data_paths(params), *local_weights(params), *folders)
    return next((p for p in paths if Path(os.path.normpath(p)).parts[:1] == (os.pardir,)), None)


def needed_watches(params: Mapping[str, Any]) -> list[str]:
    needed = {
        "images": any(map(hides_images, data_paths(params))) or label_paths(params),
        "weights": local_weights(params),
        "methods": outside_methods(params),
    }
    return [name for name, reason in needed.items() if reason]
