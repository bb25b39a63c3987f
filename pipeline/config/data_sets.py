"""Finding a benchmark's data set as it is distributed, checking it, and listing it."""

import csv
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pcam.config.benchmarks import BENCHMARKS, Benchmark, Part
from pcam.errors import UserError
from pcam.inputs.find import find_images
from pcam.inputs.names import spelling_key

from ..store.params import lookup

_LEVELS_SEARCHED = ("*", "*/*", "*/*/*")

log = logging.getLogger(__name__)


def write_lists(params: Mapping[str, Any], root: Path, workspace: Path) -> None:
    """One list for each of the workspace's domains. None is written unless all pass."""
    benchmark = BENCHMARKS.get(lookup(params, "benchmark.name"))
    if benchmark is None:
        raise UserError(f"--data needs one of these presets: {', '.join(BENCHMARKS)}.")
    strict, lists = lookup(params, "benchmark.check_counts") is not False, {}
    for section, parts in (("domains", benchmark.domains), ("held_out", benchmark.held_out)):
        for name in (name for name in parts if name in params[section]):
            rows = _read(benchmark, parts[name], root.expanduser().absolute(), strict)
            lists[workspace / benchmark.list_file(section, name)] = _shared(benchmark, rows)
    for path, rows in lists.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows([("path", "class_name"), *rows])


def _read(benchmark: Benchmark, part: Part, root: Path, strict: bool) -> list[tuple[Path, str]]:
    places = [_find(benchmark, root, names) for names in part.places]
    rows = [(e.path, e.label) for p in places for e in find_images(p).entries if e.label]
    classes = len({label for _, label in rows})
    if (len(rows), classes) != (part.images, part.classes):
        problem = (
            f"{' with '.join(map(str, places))} has {len(rows):,} images in {classes} classes, "
            f"where {benchmark.title} has {part.images:,} in {part.classes}."
        )
        if strict:
            raise UserError(
                f"{problem} Check the download, or set benchmark.check_counts to false to go on "
                "without the published figures."
            )
        log.warning("%s", problem)
    return rows


def _find(benchmark: Benchmark, root: Path, names: tuple[str, ...]) -> Path:
    """Copies differ in spelling, and in the folders around the domains."""
    for level in _LEVELS_SEARCHED:
        for first, _, rest in (name.partition("/") for name in names):
            named = (p for p in root.glob(level) if spelling_key(p.name) == spelling_key(first))
            found = [p / rest for p in named if "__MACOSX" not in p.parts and (p / rest).exists()]
            if len(found) > 1:
                raise UserError(
                    f"{found[0]} and {found[1]} both fit. Give --data a folder with one."
                )
            if found:
                return found[0]
    raise UserError(f"{root} holds no {names[0]}. {benchmark.directions}")


def _shared(benchmark: Benchmark, rows: list[tuple[Path, str]]) -> list[tuple[Path, str]]:
    """The classes that both domains have, under the source's names."""
    if benchmark.classes is None:
        return rows
    kept = {spelling_key(name): pair[0] for pair in benchmark.classes.items() for name in pair}
    return [(path, kept[key]) for path, label in rows if (key := spelling_key(label)) in kept]
