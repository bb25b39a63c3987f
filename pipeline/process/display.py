"""One display of a run's progress, in place of all that DVC says about each stage."""

import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from itertools import product
from time import monotonic
from typing import Any

from tqdm import tqdm

from pcam.progress import REPORT, SECONDS_BETWEEN_LINES

_STAGE = re.compile(r"(?P<runs>Running stage|Stage) '(?P<name>.+?)'(:| didn't change| is cached)")
_REPORTED = re.compile(rf"(?P<before>.*){REPORT}(?P<seconds>\d+) (?P<step>.*)")
# DVC's only switch for these is --quiet, which also hides its stages and its errors.
_CHATTER = re.compile(
    r"$|> |(Updating|Generating) lock file|Data and pipelines are up to date|'.+' didn't change"
    r"|To track the changes with git, run:|\tgit add |To enable auto staging, run:"
    r"|\tdvc config core\.autostage|Use `dvc push` to send"
    r"|ERROR: failed to reproduce .*stage\.sh.*, exited with 2$"  # whose message comes last
)
# Roughly, a stage's seconds with the cpu preset. The run's own pace corrects them.
_SECONDS = {"encode": 50, "adapt": 45, "label": 20, "pretrain": 12, "reference": 10, "publish": 8}
_OTHER_SECONDS, _USUAL_PACE_COUNTS_FOR = 2, 30
_TRAINS_NOTHING = re.compile(r"adapt@.*-(source_only|teacher|zero_shot)-\d+")


def stage_names(dag: Mapping[str, Any], params: Mapping[str, Any]) -> Iterator[str]:
    """As DVC names them. A stage that repeats in a way of the user's own is left out."""

    def parts(key: str, reference: object) -> list[str]:
        values = params.get(str(reference).removeprefix("${").removesuffix("}")) or ()
        return [f"{key}{n}" if isinstance(e, dict) else str(e) for n, e in enumerate(values)]

    for name, stage in dag["stages"].items():
        axes = {"": stage["foreach"]} if "foreach" in stage else stage.get("matrix", {})
        for each in product(*(parts(*axis) for axis in axes.items())):
            yield f"{name}@{'-'.join(each)}" if each else name


class Display:
    """A bar on a terminal, and a line now and then elsewhere. Messages appear as they come."""

    def __init__(self, stages: list[str], has_teachers: bool) -> None:
        self._waiting = {name: _usual_seconds(name, has_teachers) for name in stages}
        self._started = self._last_line = self._stage_started = monotonic()
        self._count, self._worked, self._own = len(stages), 0.0, 0.0
        self._stage, self._step, self._step_ends = "starting", "", self._started
        columns, rows = shutil.get_terminal_size()  # tqdm draws nothing where the size reads 0
        self._bar = tqdm(
            total=1.0,
            bar_format="{percentage:3.0f}%|{bar:12}| {desc}",
            leave=False,
            ncols=columns - 1,
            nrows=rows,
            disable=not sys.stderr.isatty(),
        )

    def take(self, line: str) -> str:
        """Returns what the log should keep of it."""
        if report := _REPORTED.fullmatch(line):
            line, self._step = report["before"], f": {report['step']}"
            self._step_ends = monotonic() + int(report["seconds"])
        if found := _STAGE.match(line):
            self._begin(found["name"], runs=found["runs"] != "Stage")
        elif not _CHATTER.match(line):
            tqdm.write(line, file=sys.stderr)
        return line and f"[{monotonic() - self._started:7.1f}] {line}\n"

    def refresh(self) -> None:
        now = monotonic()
        left, place = self._seconds_left(now), self._count - len(self._waiting)
        wait = f"{round(left / 60)} min" if left >= 90 else f"{max(5, 5 * round(left / 5))} s"
        text = f"about {wait} left, stage {place}/{self._count}, {self._stage}{self._step}"
        if not self._bar.disable:
            self._bar.n = (now - self._started) / (now - self._started + left + 1)
            self._bar.set_description_str(text)
        elif now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            print(f"Running: {text}", file=sys.stderr, flush=True)

    def close(self) -> None:
        self._bar.close()

    def _begin(self, name: str, runs: bool) -> None:
        self._worked += self._own
        self._own = self._waiting.pop(name, 0) * runs
        self._stage, self._step = name, ""
        self._stage_started = self._step_ends = monotonic()

    def _seconds_left(self, now: float) -> float:
        """This stage counts by its own report, and the waiting ones by the pace so far."""
        spent, to_go = now - self._stage_started, max(0.0, self._step_ends - now)
        seconds, usual = self._stage_started - self._started, self._worked
        if spent + to_go > self._own:
            seconds, usual = seconds + spent + to_go, usual + self._own
        pace = (seconds + _USUAL_PACE_COUNTS_FOR) / (usual + _USUAL_PACE_COUNTS_FOR)
        own = to_go or max(0.0, pace * self._own - spent)
        return own + pace * sum(self._waiting.values())


def _usual_seconds(stage: str, has_teachers: bool) -> float:
    kind = stage.partition("@")[0]
    is_idle = _TRAINS_NOTHING.fullmatch(stage) or (kind in ("encode", "label") and not has_teachers)
    return _OTHER_SECONDS if is_idle else _SECONDS.get(kind, _OTHER_SECONDS)
