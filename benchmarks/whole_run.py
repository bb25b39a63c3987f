"""What `pcam run` costs around the model: `python -m benchmarks.whole_run [SOURCE TARGET]`.

It times a run of four training steps, and one with nothing to do. With two folders of class
folders, it also times `--methods teacher` on a sample of them: at first, with more target images,
and with target labels. Point PCAM_CACHE_DIR at an empty folder, or known images cost nothing.
"""

import json
import random
import re
import resource
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from pcam.config.presets import preset_text
from pcam.config.yaml_text import parse_yaml
from pcam.devices import autocast, has_bfloat16
from pcam.encoders.cards import describe_encoder
from pcam.encoders.frozen import Encoder
from pcam.hashing import file_hash
from pcam.inputs.domain import index_domain
from pipeline.reporting.tables import write_csv
from pipeline.store.layout import RUN_LOG

_SOURCE_IMAGES, _TARGET_IMAGES, _MORE_IMAGES, _LABELS = 300, 700, 100, 30
_BARE_BATCHES, _BARE_BATCH = 4, 8
_LONG_STAGES = ("encode", "reference", "pretrain", "extract")
_FOUR_STEPS = ["--preset=digits", "--methods=pcam", "--set", "pretrain.steps=2", "adapt.steps=2"]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    stages: dict[str, float]
    """The seconds of each kind of stage, until the next one starts."""


def four_steps(folder: Path) -> dict[str, float]:
    noise = np.random.default_rng(0)
    for path in (folder / d / c / f"{n}.png" for d in "ab" for c in "xy" for n in range(10)):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise.integers(0, 256, (12, 12, 3), dtype=np.uint8)).save(path)
    before = _python("-c", "import torch, timm")
    first = _run(folder / "work", "--source", folder / "a", "--target", folder / "b", *_FOUR_STEPS)
    again, after = _run(folder / "work"), _python("-c", "import torch, timm")
    return {
        "cpu_seconds": first.cpu_seconds,
        "over_importing": 2 * first.cpu_seconds / (before.cpu_seconds + after.cpu_seconds),
        "seconds_with_nothing_to_do": again.seconds,
    }


def teacher(folder: Path, source: Path, target: Path) -> dict[str, float]:
    work, header = folder / "teacher", ("path", "label")
    lists = {name: folder / f"{name}.csv" for name in ("source", "target", "labels")}
    images = _sample(target, _TARGET_IMAGES + _MORE_IMAGES)
    write_csv(lists["source"], header, _sample(source, _SOURCE_IMAGES))
    write_csv(lists["target"], header, images[:_TARGET_IMAGES])
    write_csv(lists["labels"], header, images[:_LABELS])
    domains = ["--source", lists["source"], "--target", lists["target"]]
    before = _bare_seconds_an_image()
    first = _run(work, *domains, "--preset=cpu", "--methods=teacher")
    bare = (before + _bare_seconds_an_image()) / 2 * (_SOURCE_IMAGES + _TARGET_IMAGES)
    on_disk = _bytes_over_weights(work)
    write_csv(lists["target"], header, images)
    return {
        "seconds": first.seconds,
        "over_bare_passes": first.seconds / bare,
        **{f"{name}_over_bare_passes": first.stages[name] / bare for name in _LONG_STAGES},
        "bytes_over_weights": on_disk,
        "share_for_more_images": _run(work).seconds / first.seconds,
        "share_for_labels": _run(work, "--target-labels", lists["labels"]).seconds / first.seconds,
    }


def _sample(domain: Path, count: int) -> list[tuple[Path, str | None]]:
    found = index_domain([domain.absolute()], domain.name, 0)
    paths = (image.entry.path for image in found.images)
    return random.Random(0).sample([*zip(paths, found.labels, strict=True)], count)


@torch.no_grad()
def _bare_seconds_an_image() -> float:
    seconds, cpu = 0.0, torch.device("cpu")
    for name in parse_yaml(preset_text("cpu"))["teachers"]["encoders"]:
        encoder = Encoder.pretrained(describe_encoder(name))
        images = torch.rand(_BARE_BATCH, 3, encoder.card.size, encoder.card.size)
        with autocast(cpu, torch.bfloat16 if has_bfloat16(cpu) else torch.float32):
            encoder(images[:2])
            started = perf_counter()
            for _ in range(_BARE_BATCHES):
                encoder(images)
        seconds += perf_counter() - started
    return seconds / (_BARE_BATCHES * _BARE_BATCH)


def _bytes_over_weights(workspace: Path) -> float:
    files = {path.stat().st_ino: path.stat() for path in workspace.rglob("*") if path.is_file()}
    weights = {file_hash(path): path.stat() for path in workspace.glob("out/**/*.safetensors")}
    return sum(s.st_size for s in files.values()) / sum(s.st_size for s in weights.values())


def _run(workspace: object, *arguments: object) -> Cost:
    cost = _python("-P", "-m", "pcam_pipeline.cli", "run", *map(str, (workspace, *arguments)))
    log = Path(str(workspace), RUN_LOG).read_text(encoding="utf-8")
    starts = re.findall(r"(?m)^\[ *([\d.]+)\] (?:Running stage '(\w+)|.*\n\Z)", log)
    stages = defaultdict[str, float](float)
    for (start, stage), (end, _) in pairwise(starts):
        stages[stage] += float(end) - float(start)
    return cost._replace(stages=dict(stages))


def _python(*arguments: str) -> Cost:
    started, cpu_before = perf_counter(), _cpu_seconds()
    subprocess.run([sys.executable, *arguments], stdout=sys.stderr, check=True)
    return Cost(perf_counter() - started, _cpu_seconds() - cpu_before, {})


def _cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("domains", nargs="*", type=Path, metavar="SOURCE TARGET")
    domains = parser.parse_args().domains
    with tempfile.TemporaryDirectory() as folder:
        print("Four steps:", json.dumps(four_steps(Path(folder))), flush=True)
        if domains:
            print("The teacher:", json.dumps(teacher(Path(folder), *domains)))


if __name__ == "__main__":
    main()
