"""Finding a method's code, which may lie outside the package, and hashing it."""

import sys
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from pcam.imports import RootsOf, import_closure
from pcam.methods import method_module

from .code import file_hashes, own_roots
from .plans import MethodPlan
from .stage import Stage


def look_in(folders: Iterable[str | Path]) -> None:
    """Last on the path, so that no file there can stand in for an installed package."""
    sys.path += [name for each in folders if (name := str(Path(each).absolute())) not in sys.path]


def look_in_workspace(stage: Stage) -> None:
    look_in([".", *(stage.params.get("method_folders") or ())])


def folders_of(package: str) -> list[Path]:
    """Where Python would find a top-level module or package. Nothing is imported."""
    try:
        spec = find_spec(package)
    except ValueError:  # it is running, as `__main__` is
        return []
    if spec is None:
        return []
    places = spec.submodule_search_locations or [str(spec.origin)] * spec.has_location
    return [Path(place).parent for place in places]


def is_installed(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages")


def method_roots(base: str) -> RootsOf:
    """Follows pcam, the method's own package, and whatever else is not an installed library."""
    own = method_module(base).partition(".")[0]

    @cache
    def roots_of(package: str) -> list[Path]:
        if own_roots(package) or own == "pcam" or package in sys.stdlib_module_names:
            return own_roots(package)
        return [each for each in folders_of(package) if package == own or not is_installed(each)]

    return roots_of


def method_hashes(base: str) -> dict[str, str]:
    roots_of = method_roots(base)
    return file_hashes(import_closure([method_module(base)], roots_of), roots_of)


def read_method_plan(stage: Stage, method: str) -> MethodPlan:
    """The stage then depends on the method's code, and can import it."""
    plan = MethodPlan.read(stage.input(MethodPlan.file(method)))
    look_in_workspace(stage)
    outside = not method_module(plan.base).startswith("pcam.")
    remedy = "Check that 'watch' in params.yaml has `methods`. " * outside
    stage.code(plan.code, method_roots(plan.base), remedy)
    return plan
