"""ONNX export, checked against PyTorch before the file is put in place."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pcam.errors import UserError
from pcam.files import replacing
from pcam.model import Classifier

FORMAT_VERSION = 1
TOLERANCE = 1e-3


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


def export_onnx(model: Classifier, path: Path) -> float:
    """Write `path`, and return the largest difference from PyTorch's outputs."""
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
    program.model.metadata_props.update(_metadata(model))
    with replacing(path) as draft:
        program.save(draft)
        difference = _largest_difference(graph, draft, model.input_size)
        if not difference <= TOLERANCE:
            raise UserError(
                f"The exported model differs from PyTorch by {difference:.2g}, so {path} was not "
                "written. Upgrade onnxscript and onnxruntime, and try again."
            )
    return difference


def _metadata(model: Classifier) -> dict[str, str]:
    preprocessing = {
        "size": model.input_size,
        "centre_crop": model.card.preprocessing.centre_crop,
        **model.card.decoding.model_dump(exclude_none=True),
        "resize": "bilinear, antialiased, to a square",
        "input": "float32 RGB from 0 to 1, (batch, 3, size, size)",
        "normalised_in_graph": True,
    }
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
def _largest_difference(graph: _Graph, path: Path, size: int) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    differences = []
    for count in (1, 5):
        images = _test_images(count, size)
        outputs = session.run(None, {"images": images.numpy()})
        for ours, theirs in zip(graph(images), outputs, strict=True):
            differences.append(np.abs(ours.numpy() - theirs).max())
    return float(np.max(differences))
