"""The methods, one module each. They are found by name, so that none depends on the others."""

from importlib import import_module
from typing import TYPE_CHECKING

from pcam.errors import UserError
from pcam.settings import suggest

if TYPE_CHECKING:
    from pcam.methods.base import Method

NAMES = ("source_only", "linear_probe", "cdtrans", "pcam", "tvt", "fftat")


def find_method(name: str) -> "type[Method]":
    if name not in NAMES:
        raise UserError(f"Unknown method '{name}'. {suggest(name, NAMES)}")
    return import_module(f"pcam.methods.{name}").METHOD
