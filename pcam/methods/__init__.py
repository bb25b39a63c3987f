"""The methods, one module each. They are found by name, so nothing has to list them.

A method from outside the package is named as `module:Class`, or by an installed entry point.
"""

import pkgutil
import re
from importlib import import_module
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from pcam.errors import UserError
from pcam.settings import suggest

if TYPE_CHECKING:
    from pcam.methods.base import Predictor

BASELINE = "source_only"
_MODULES = {module.name for module in pkgutil.iter_modules(__path__) if not module.ispkg}
NAMES = (BASELINE, *sorted(_MODULES - {BASELINE, "base"}))

_ADDRESS = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


def installed_methods() -> dict[str, str]:
    """The name and `module:Class` of each entry point in the group `pcam.methods`."""
    points = entry_points(group="pcam.methods")
    return {each.name: f"{each.module}:{each.attr}" for each in points if each.name not in NAMES}


def outside_address(name: str) -> str | None:
    """The `module:Class` that `name` stands for, if it is a method from outside the package."""
    if name in NAMES:
        return None
    return name if _ADDRESS.fullmatch(name) else installed_methods().get(name)


def is_loadable(name: str) -> bool:
    """Whether a saved model of this method loads with its own class on this machine."""
    return outside_address(name) in (None, *installed_methods().values())


def method_module(name: str) -> str:
    """The module that holds a method, found without importing it."""
    if name in NAMES:
        return f"pcam.methods.{name}"
    if address := outside_address(name):
        return address.partition(":")[0]
    raise UserError(f"Unknown method '{name}'. {suggest(name, [*NAMES, *installed_methods()])}")


def find_method(name: str) -> "type[Predictor]":
    """This imports whatever `name` says, so never give it a name from a model folder."""
    module, address = method_module(name), outside_address(name)
    if address is None:
        return import_module(module).METHOD
    from pcam.methods.base import check_method

    try:
        found = pkgutil.resolve_name(address)
    except Exception as error:  # the module is the user's, and can raise anything
        raise UserError(
            f"Cannot import the method '{address}' ({type(error).__name__}: {error}). Check its "
            "name and its code, and that its module is installed or lies in the current folder."
        ) from error
    return check_method(found, address)
