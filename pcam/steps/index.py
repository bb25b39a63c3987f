"""From the paths that a user gives to a domain."""

from collections.abc import Sequence
from pathlib import Path

from pcam.inputs.domain import DataSettings, Domain, index_domain
from pcam.inputs.given_labels import with_given_labels


def index(
    paths: Sequence[Path],
    name: str,
    data: DataSettings,
    given: Sequence[Path] = (),
    targets: Sequence[Path] = (),
) -> Domain:
    """A source also lists the images of `targets` that have labels in the files `given`."""
    domain = index_domain(paths, name, data.max_unreadable, data.columns, data.decoding)
    return with_given_labels(domain, given, data, targets)
