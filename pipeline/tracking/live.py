"""Follows a training stage's file of points, and sends them to MLflow until it is killed."""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path

from ..process.lifetime import end_with_parent
from ..store.params import read_params
from ..store.runs import LiveHeader

_SECONDS_BETWEEN_SENDS = 3.0


def follow(path: Path) -> None:
    end_with_parent()
    params = read_params()
    time.sleep(_SECONDS_BETWEEN_SENDS)  # a short stage is over before MLflow is imported
    from .tracker import Tracker, exclusive

    tracker, run_ids = None, None
    while True:
        # Whatever goes wrong here, `publish` sends everything later.
        with suppress(Exception), exclusive():
            first, *points = map(json.loads, path.read_text(encoding="utf-8").split("\n")[:-1])
            header = LiveHeader.model_validate(first)
            tracker = tracker or Tracker(params)
            run_ids = run_ids or [tracker.open(run, header.origin) for run in header.runs]
            for run_id in run_ids:
                tracker.add_points(run_id, points)
        time.sleep(_SECONDS_BETWEEN_SENDS)


if __name__ == "__main__":
    follow(Path(sys.argv[1]))
