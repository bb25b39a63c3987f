"""ONNX export, checked against PyTorch before the file is put in place."""

import json
import logging
import random
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pcam.data.given import GivenImage, GivenView
from pcam.errors import UserError
from pcam.files import replacing
from pcam.model import Classifier
from pcam.progress import track

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

FORMAT_VERSION = 2
"""Version 1 has only the input `images`, and float32 weights."""
TOLERANCE = 1e-3
LEAST_AGREEMENT, LEAST_IMAGES = 0.98, 20
_MOST_CALIBRATING, _MOST_CHECKED, _DECODED_AT_ONCE = 96, 2000, 16


class Agreement(NamedTuple):
    same: int
    images: int


class _Graph(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    @property
    def output_names(self) -> list[str]:
        return ["logits", "probabilities", "boxes", *["unknown"] * bool(self.model.card.unknown)]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        inference = self.model.infer(images)
        probabilities = inference.probabilities
        outputs = (inference.logits, probabilities, inference.boxes, probabilities[:, -1])
        return outputs[: len(self.output_names)]


def require_onnx() -> None:
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UserError(
            "Export needs the `onnx` extra. Run `pip install onnx onnxruntime onnxscript`."
        )


def is_exported(path: Path) -> bool:
    """Whether `export_onnx` wrote the file."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        metadata = onnx.load(path, format="protobuf", load_external_data=False).metadata_props
    except DecodeError:
        return False
    return {"format_version", "classes", "preprocessing"} <= {each.key for each in metadata}


def export_onnx(model: Classifier, path: Path, with_pixels: bool = True) -> float:
    """Write `path`, and return the largest difference from PyTorch's outputs."""
    graph, program = _traced(model)
    with _written(program, model, path, with_pixels, "float32") as session:
        difference = _largest_difference(graph, session, model.input_size)
        if not difference <= TOLERANCE:
            raise UserError(
                f"The exported model differs from PyTorch by {difference:.2g}, so {path} was not "
                "written. Upgrade onnxscript and onnxruntime, and try again."
            )
    return difference


def export_int8(
    model: Classifier, path: Path, images: Sequence[GivenImage], with_pixels: bool = True
) -> Agreement:
    """Write `path` in 8-bit integers, if its answers on `images` are nearly all the model's."""
    require_onnx()
    from pcam.exporting.int8 import quantise

    chosen = random.Random(0).sample(images, min(len(images), _MOST_CHECKED))

    def readable() -> Iterator[Tensor]:
        views = chain.from_iterable(model.viewer.batches(chosen, _DECODED_AT_ONCE))
        return (each.pixels[None] for each in views if isinstance(each, GivenView))

    samples = [*islice(readable(), _MOST_CALIBRATING)]
    if len(samples) < LEAST_IMAGES:
        raise UserError(
            f"{len(samples)} readable images are too few to set and check the 8-bit scales. Give "
            f"--images with {LEAST_IMAGES} or more of the target's."
        )
    _, program = _traced(model)
    quantise(program.model, ((each / 255).numpy() for each in track(samples, "calibrating")))
    with _written(program, model, path, with_pixels, "int8") as session:
        same = [
            model.infer_quickly(each).logits.argmax().item()
            == session.run(["logits"], {"images": (each / 255).numpy()})[0].argmax()
            for each in track(readable(), "checking", len(chosen))
        ]
        found = Agreement(int(sum(same)), len(same))
        if found.same < LEAST_AGREEMENT * found.images:
            raise UserError(
                f"In 8 bits, the model gives the same answer for only {found.same:,} of "
                f"{found.images:,} images, which is under {LEAST_AGREEMENT:.0%}. So {path} was "
                "not written. Export it without --int8."
            )
    return found


def _traced(model: Classifier) -> tuple[_Graph, torch.onnx.ONNXProgram]:
    require_onnx()
    graph = _Graph(model).cpu().eval()
    for name in ("torch.onnx", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            graph,
            (_test_images(2, model.input_size),),
            input_names=["images"],
            output_names=graph.output_names,
            dynamic_shapes={"images": {0: torch.export.Dim("batch")}},
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the exporting machine's paths
    return graph, program


@contextmanager
def _written(
    program: torch.onnx.ONNXProgram, model: Classifier, path: Path, with_pixels: bool, weights: str
) -> Iterator["InferenceSession"]:
    """The file is put in place unless the caller, who gets to try it, raises an exception."""
    from onnxruntime import InferenceSession, SessionOptions

    from pcam.exporting.pixels import add_pixels_input

    if with_pixels:
        add_pixels_input(program.model, model.input_size, model.card.preprocessing.centre_crop)
    program.model.metadata_props.update(_metadata(model, with_pixels) | {"weights": weights})
    # Its idle threads would keep the cores from PyTorch, with which it takes turns.
    (options := SessionOptions()).add_session_config_entry("session.force_spinning_stop", "1")
    with replacing(path) as draft:
        program.save(draft)
        yield InferenceSession(draft, options, providers=["CPUExecutionProvider"])


def _metadata(model: Classifier, with_pixels: bool) -> dict[str, str]:
    preprocessing = {
        "size": model.input_size,
        "centre_crop": model.card.preprocessing.centre_crop,
        **model.card.decoding.model_dump(exclude_none=True),
        "resize": "bilinear, antialiased, to a square",
        "input": "float32 RGB from 0 to 1, (batch, 3, size, size)",
        "normalised_in_graph": True,
    }
    if with_pixels:
        preprocessing["pixels"] = "uint8 RGB, (batch, height, width, 3), in place of `images`"
    return {
        "format_version": str(FORMAT_VERSION),
        "method": model.card.method,
        "classes": json.dumps(model.answers, ensure_ascii=False),
        "preprocessing": json.dumps(preprocessing),
    }


def _test_images(count: int, size: int) -> Tensor:
    coarse = torch.rand(count, 3, 6, 6, generator=torch.Generator().manual_seed(count))
    return F.interpolate(coarse, size, mode="bilinear")


@torch.no_grad()
def _largest_difference(graph: _Graph, session: "InferenceSession", size: int) -> float:
    differences = []
    for count in (1, 5):
        images = _test_images(count, size)
        outputs = session.run(None, {"images": images.numpy()})
        for ours, theirs in zip(graph(images), outputs, strict=True):
            differences.append(np.abs(ours.numpy() - theirs).max())
    return float(np.max(differences))
