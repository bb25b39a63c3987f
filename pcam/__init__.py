"""Unsupervised domain adaptation of Vision Transformers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pcam.adaptation import adapt
    from pcam.data.images import read_image
    from pcam.encoders.neighbours import nearest_pairs
    from pcam.model import load
    from pcam.monitoring.auditing import audit
    from pcam.monitoring.comparing import compare
    from pcam.monitoring.drifting import drift

__all__ = ["adapt", "audit", "compare", "drift", "load", "nearest_pairs", "read_image"]

# Imported on first use: torch takes seconds, and `pcam --help` does not need it.
_HOMES = {
    "adapt": "pcam.adaptation",
    "audit": "pcam.monitoring.auditing",
    "compare": "pcam.monitoring.comparing",
    "drift": "pcam.monitoring.drifting",
    "load": "pcam.model",
    "nearest_pairs": "pcam.encoders.neighbours",
    "read_image": "pcam.data.images",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pcam' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
