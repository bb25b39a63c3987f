"""Runs every time, and changes its output when files that DVC cannot see have changed."""

from pcam.catalog import iter_images
from pcam.formats import write_json

from ..common import layout
from ..common.stage import Stage, stat_signature
from ..watching import data_paths, hides_images, local_weights


def run(stage: Stage, name: str) -> None:
    if name == "weights":
        files = local_weights(stage.params)
    else:
        hiding = filter(hides_images, data_paths(stage.params))
        files = [entry.path for path in hiding for entry in iter_images(path)]
    real = [file.resolve() for file in files]  # the same from a cluster's clone
    write_json(layout.CHECKS / f"{name}.json", {"signature": stat_signature(*real)})
