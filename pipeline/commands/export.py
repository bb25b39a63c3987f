"""`pcam export`."""

from pathlib import Path

from pcam.export import export_onnx, is_exported, require_onnx
from pcam.model import load

from ..store.recommended import model_folder
from .overwriting import refuse_to_overwrite


def run(model: Path, onnx: Path) -> None:
    classifier = load(model_folder(model))
    require_onnx()
    refuse_to_overwrite(onnx, "--onnx", is_exported)
    # ONNX keeps large weights in a file of their own, which belongs to the model beside it.
    refuse_to_overwrite(onnx.with_name(f"{onnx.name}.data"), "--onnx", lambda _: is_exported(onnx))
    difference, size = export_onnx(classifier, onnx), classifier.input_size
    print(
        f"Wrote {onnx}, which agrees with PyTorch to {difference:.1e}. Its input is float32 RGB "
        f"from 0 to 1, of shape (batch, 3, {size}, {size}). Its metadata holds the class names."
    )
