"""`pcam predict`."""

import csv
import logging
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TextIO

from pcam.errors import ImageError, UserError
from pcam.familiar.drift import LEAST_IMAGES, DriftWatch
from pcam.files import replacing
from pcam.inputs.columns import Columns
from pcam.inputs.entries import Entry, Skipped
from pcam.inputs.find import check_columns, iter_images
from pcam.inputs.spreadsheet_cells import path_cell, text_cell
from pcam.progress import track
from pcam.settings import parse
from pcam.unknown import UNKNOWN

from .loading import load_on
from .overwriting import refuse_to_overwrite

_COLUMNS, _BOX = ["path", "label", "confidence"], ["left", "top", "right", "bottom"]
_PROBABILITY = re.compile(r"[01]\.\d{6}|nan")

log = logging.getLogger(__name__)


def run(
    model: Path,
    path: Path,
    out: Path,
    batch_size: int,
    boxes: bool,
    device: str,
    precision: str | None = None,
    probabilities: bool = False,
    path_column: list[str] | None = None,
) -> None:
    if out.resolve() == path.resolve():
        raise UserError(f"--out cannot be {out}. Name a CSV file other than the input.")
    refuse_to_overwrite(out, "--out", _holds_predictions)
    chosen = parse(Columns, {"path_column": path_column})
    check_columns([path], chosen)
    classifier = load_on(device, model, precision)
    # The prefix keeps a class from taking another column's name, or from starting a formula.
    columns = {f"probability_{name}": name for name in classifier.classes if probabilities}
    if classifier.card.unknown:
        columns["unknown"] = UNKNOWN
    waiting: deque[Entry] = deque()
    written = skipped = 0
    summary = classifier.card.target
    watch = DriftWatch(summary, classifier.classes) if summary else None

    def paths() -> Iterator[Path]:
        for entry in iter_images(path, report, chosen):
            waiting.append(entry)
            yield entry.path

    def report(file: Skipped) -> None:
        nonlocal skipped
        skipped += 1
        log.warning("Skipped %s: %s.", file.path, file.reason)

    def skip(error: ImageError) -> None:
        report(Skipped(waiting.popleft().name, error.reason))

    with _opened(out) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*_COLUMNS, *_BOX * boxes, *columns])
        for each in track(classifier.stream(paths(), batch_size, skip, watch), "predicting"):
            name, box = path_cell(waiting.popleft().name), each.box if boxes else ()
            chances = (f"{each.probabilities[answer]:.6f}" for answer in columns.values())
            writer.writerow([name, text_cell(each.label), f"{each.confidence:.6f}", *box, *chances])
            written += 1
        if not written:
            raise UserError(f"{path} holds no readable image. `pcam check` shows what is there.")
    log.info("Wrote %d predictions to %s. Skipped %d files.", written, out, skipped)
    if watch and written >= LEAST_IMAGES and (found := watch.result()).drifted:
        log.warning(
            "These images have drifted from the model's target. %s", " ".join(found.reasons)
        )


def _holds_predictions(path: Path) -> bool:
    """A spreadsheet, in which someone may have corrected them, writes numbers in another way."""
    with path.open(newline="", encoding="utf-8") as file:
        rows = csv.reader(file)
        header = next(rows)
        added = (name for name in header[3:] if not name.startswith("probability_"))
        if header[:3] != _COLUMNS or not set(added) <= {*_BOX, "unknown"}:
            return False
        return all(len(row) == len(header) and _PROBABILITY.fullmatch(row[2]) for row in rows)


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    """A failure leaves an earlier file of this name as it was."""
    direct = path.exists() and not path.is_file()  # a pipe, or a device such as /dev/stdout
    with (
        nullcontext(path) if direct else replacing(path.resolve()) as draft,
        draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        yield file
