"""Finding the inputs that DVC cannot see: behind list files and links, and local weights."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pcam.errors import UserError

from .common.params import lookup
from .papers.benchmarks import BENCHMARKS


def data_paths(params: Mapping[str, Any]) -> list[Path]:
    return [Path(path) for key in ("domains", "held_out") for path in params[key].values()]


def hides_images(path: Path) -> bool:
    if not path.is_dir():
        return path.exists()
    return any(
        Path(parent, name).is_symlink() for parent, folders, _ in os.walk(path) for name in folders
    )


def check_data_paths(params: Mapping[str, Any], workspace: Path = Path()) -> None:
    for path in [] if params["embedded"] else data_paths(params):
        if (workspace / path).exists():
            _refuse_broken_links(workspace / path)
        elif benchmark := lookup(params, "benchmark.name"):
            raise UserError(f"{path} does not exist. {BENCHMARKS[benchmark].directions}")
        else:
            raise UserError(f"{path} does not exist. Mend its entry in 'domains' or 'held_out'.")


def _refuse_broken_links(folder: Path) -> None:
    """DVC cannot hash a folder that holds one."""
    files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    if broken := sorted(str(path) for path in files if not path.exists()):
        raise UserError(
            f"{len(broken)} links in {folder} lead nowhere. Mend or remove them:\n  "
            + "\n  ".join(broken[:100])
        )


def local_weights(params: Mapping[str, Any]) -> list[Path]:
    """Of the backbone, and of those that methods have for themselves."""
    found = []
    for section in (params, *params["method"].values()):
        weights, name = lookup(section, "backbone.weights"), lookup(section, "backbone.name")
        if weights not in (None, "pretrained", "random"):
            found.append(Path(weights))
        elif name and Path(name).is_dir():
            found.append(Path(name))
    return found


def needed_watches(params: Mapping[str, Any]) -> list[str]:
    needed = {
        "images": any(map(hides_images, data_paths(params))),
        "weights": local_weights(params),
    }
    return [name for name, reason in needed.items() if reason]
