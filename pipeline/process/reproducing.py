"""`dvc repro` for a caller that prints the results itself: `pcam run`, and `make run`."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from ruamel.yaml import YAMLError

from pcam.config.yaml_text import parse_yaml
from pcam.errors import UserError
from pcam.progress import REPORTS_WANTED

from ..store import layout
from .display import Display, stage_names
from .dvc_state import mend_torn_files
from .lifetime import end_with_parent
from .messages import MISTAKE_FILE, plain_messages
from .preloading import preloader

CALLER_SHOWS_RESULTS = "PCAM_CALLER_SHOWS_RESULTS"
"""Where this is set, the report stage leaves the table to whoever started DVC."""

_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_STOP = 0.2, 3
_DAG_FILES = (layout.DAG, layout.PARAMS)
_FULL_BELOW_BYTES = 1_000_000

log = logging.getLogger(__package__)


def reproduce(folder: Path, until: str | None = None) -> None:
    """`until` names the last kind of stage to run. All that is said is added to `RUN_LOG`."""
    mend_torn_files(folder)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        mistake, output = Path(scratch, "mistake"), Path(scratch, "output")
        environment = os.environ | {
            MISTAKE_FILE: str(mistake),
            CALLER_SHOWS_RESULTS: "1",
            REPORTS_WANTED: "1",
            "PCAM_PYTHON": os.environ.get("PCAM_PYTHON") or sys.executable,
            "PYTHONUNBUFFERED": "1",
        }
        if environment["PCAM_PYTHON"] == sys.executable:
            environment |= stack.enter_context(preloader(environment))
        # Not a pipe, which would break under a stage that saves its checkpoint as this one ends.
        with (
            output.open("ab") as sink,
            subprocess.Popen(
                [sys.executable, "-P", "-m", "dvc", "repro", *filter(None, [until])],
                cwd=folder,
                env=environment,
                stdout=sink,
                stderr=sink,
                preexec_fn=end_with_parent,
            ) as dvc,
        ):
            _follow(dvc, output, folder, until)
        if mistake.exists():
            raise UserError(mistake.read_text(encoding="utf-8"))
    if dvc.returncode and shutil.disk_usage(folder).free < _FULL_BELOW_BYTES:
        raise UserError(f"The disk of {folder.resolve()} is full. Free some space, and run again.")
    if dvc.returncode:
        log.info(
            "The pipeline failed, for the reason above. Running it again resumes. Its log is %s.",
            folder / layout.RUN_LOG,
        )
        raise SystemExit(1)


def _follow(dvc: subprocess.Popen[bytes], output: Path, folder: Path, until: str | None) -> None:
    unfinished = b""

    def catch_up(seconds: float) -> None:
        nonlocal unfinished
        with suppress(subprocess.TimeoutExpired):
            dvc.wait(seconds)
        ending = b"" if dvc.returncode is None else b"\n"
        *lines, unfinished = (unfinished + written.read() + ending).split(b"\n")
        if text := "".join(display.take(e.decode(errors="backslashreplace")) for e in lines):
            with suppress(OSError):  # a full disk, of which DVC will tell
                (folder / layout.STATE).mkdir(exist_ok=True)
                with (folder / layout.RUN_LOG).open("a", encoding="utf-8") as file:
                    file.write(text)
        display.refresh()

    with output.open("rb") as written, closing(_display(folder, until)) as display:
        try:
            while dvc.returncode is None:
                catch_up(_SECONDS_BETWEEN_LOOKS)
        except KeyboardInterrupt:
            catch_up(_SECONDS_TO_STOP)
            raise


def _display(folder: Path, until: str | None) -> Display:
    try:
        dag, params = (parse_yaml((folder / each).read_text("utf-8")) for each in _DAG_FILES)
        kinds = [*dag["stages"]]
        wanted = kinds[: kinds.index(until) + 1] if until else kinds
        names = [name for name in stage_names(dag, params) if name.partition("@")[0] in wanted]
        return Display(names, bool(params.get("teachers")))
    except (AttributeError, KeyError, OSError, TypeError, UserError, ValueError, YAMLError):
        return Display([], has_teachers=False)  # DVC is about to say what is wrong


if __name__ == "__main__":
    with plain_messages():
        layout.RUN_LOG.unlink(missing_ok=True)
        reproduce(Path())
