"""Finding a method's code, which may lie outside the package, and hashing it."""

import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from pcam.methods import method_module

from .code import file_hashes, own_root
from .imports import RootOf, import_closure
from .plans import MethodPlan
from .stage import Stage


def look_in(folders: Iterable[str | Path]) -> None:
    """Last on the path, so that no file there can stand in for an installed package."""
    sys.path += [name for each in folders if (name := str(Path(each).absolute())) not in sys.path]


def look_in_workspace(stage: Stage) -> None:
    look_in([".", *(stage.params.get("method_folders") or ())])


def folder_of(module: str) -> Path | None:
    """Where Python would find the module's top-level package. Nothing is imported."""
    try:
        spec = find_spec(module.partition(".")[0])
    except ValueError:  # it is running, as `__main__` is
        return None
    if spec is None:
        return None
    place = next(iter(spec.submodule_search_locations or ()), spec.has_location and spec.origin)
    return Path(place).parent if isinstance(place, str) else None


def is_installed(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages")


def method_roots(base: str) -> RootOf:
    """Follows pcam, the method's own package, and whatever else is not an installed library."""
    own = method_module(base).partition(".")[0]

    def root_of(package: str) -> Path | None:
        if (root := own_root(package)) or own == "pcam" or package in sys.stdlib_module_names:
            return root
        folder = folder_of(package)
        return folder if folder and (package == own or not is_installed(folder)) else None

    return root_of


def method_hashes(base: str) -> dict[str, str]:
    root_of = method_roots(base)
    return file_hashes(import_closure([method_module(base)], root_of), root_of)


def read_method_plan(stage: Stage, method: str) -> MethodPlan:
    """The stage then depends on the method's code, and can import it."""
    plan = MethodPlan.read(stage.input(MethodPlan.file(method)))
    look_in_workspace(stage)
    outside = not method_module(plan.base).startswith("pcam.")
    remedy = "Check that 'watch' in params.yaml has `methods`. " * outside
    stage.code(plan.code, method_roots(plan.base), remedy)
    return plan
