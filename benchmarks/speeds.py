"""Prediction's speed beside its rivals', for `benchmarks.shipping`. The programs take turns."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path
from statistics import median

import onnxruntime
import torch
from torch import Tensor

import pcam
from benchmarks.timing import interleaved, ratio
from pcam.costs import threads
from pcam.data.given import GivenView, PathLike
from pcam.familiar.drift import DriftWatch
from pcam.model import Classifier

PREDICTION_HEAD = [
    *("ms an image", "Cores", "`predict`", "Bare bfloat16", "Ratio"),
    *("`predict` in float32", "onnxruntime", "Ratio", "Bare onnxruntime", "Ratio"),
    "One image alone",
]
_REPEATS = 7


def prediction_row(
    name: str, folder: Path, exported: Path, paths: Sequence[PathLike], cores: int
) -> list[str]:
    """`predict` reads files and watches for drift. A bare rival is given tensors."""
    quick, exact = pcam.load(folder), pcam.load(folder, "fp32")
    halved, size = deepcopy(quick).bfloat16(), quick.input_size
    at_once = quick.method.images_at_once(quick.card.preprocessing.size)
    batches = torch.rand(len(paths), 3, size, size).split(at_once)

    @torch.no_grad()
    @torch.autocast("cpu", torch.bfloat16)
    def bare() -> object:
        return [halved(each.contiguous(memory_format=torch.channels_last)) for each in batches]

    def from_files() -> object:
        viewed = quick.viewer.batches(paths, 32)
        groups = (group for batch in viewed for group in _stacks(batch, at_once))
        return _passes(session, groups)

    with _on_cores(cores):
        session = _session(exported, cores)
        rivals = {
            "quick": lambda: _predict(quick, paths),
            "bare": bare,
            "exact": lambda: _predict(exact, paths),
            "onnx": from_files,
            "bare onnx": partial(_passes, session, batches),
            "alone": lambda: quick.predict(paths[0]),
        }
        times = interleaved(rivals, _REPEATS)
    ms = {key: f"{1e3 * median(each) / len(paths):.1f}" for key, each in times.items()}
    return [
        *(name, str(cores), ms["quick"], ms["bare"], f"{ratio(times, 'quick', 'bare'):.2f}"),
        *(ms["exact"], ms["onnx"], f"{ratio(times, 'exact', 'onnx'):.2f}"),
        *(ms["bare onnx"], f"{ratio(times, 'exact', 'bare onnx'):.2f}"),
        f"{1e3 * median(times['alone']):.1f}",
    ]


def onnx_milliseconds(files: Sequence[Path]) -> list[float]:
    """Of two exports, for one image at a time on one core, and then the second's speed-up."""
    _, _, size, _ = onnxruntime.InferenceSession(files[0]).get_inputs()[0].shape
    images = torch.rand(8, 3, size, size).split(1)
    rivals = {str(each): partial(_passes, _session(each, 1), images) for each in files}
    times = interleaved(rivals, _REPEATS)
    return [*(1e3 * median(each) / len(images) for each in times.values()), ratio(times, *times)]


def _predict(model: Classifier, paths: Sequence[PathLike]) -> object:
    watch = DriftWatch(model.card.target, model.classes) if model.card.target else None
    return [*model.stream(paths, watch=watch)]


def _stacks(views: Sequence[object], size: int) -> Sequence[Tensor]:
    return (torch.stack([e.pixels for e in views if isinstance(e, GivenView)]) / 255).split(size)


def _passes(session: onnxruntime.InferenceSession, batches: Iterable[Tensor]) -> object:
    return [session.run(None, {"images": each.numpy()}) for each in batches]


def _session(path: Path, cores: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores
    options.add_session_config_entry("session.force_spinning_stop", "1")  # after each turn
    return onnxruntime.InferenceSession(path, options)


@contextmanager
def _on_cores(count: int) -> Iterator[None]:
    """Decoding gets no core of its own either."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(before)[:count])
    try:
        with threads(count):
            yield
    finally:
        os.sched_setaffinity(0, before)
