"""`pcam export`."""

from pathlib import Path

from pcam.errors import UserError
from pcam.export import export_int8, export_onnx, is_exported, require_onnx
from pcam.inputs.columns import Columns
from pcam.inputs.find import check_columns, iter_images
from pcam.model import load
from pcam.settings import parse

from ..store import layout
from ..store.domains import Files
from ..store.recommended import model_folder
from .overwriting import refuse_to_overwrite


def run(
    model: Path,
    onnx: Path,
    int8: bool = False,
    images: Path | None = None,
    no_pixels: bool = False,
    path_column: list[str] | None = None,
) -> None:
    if images and not int8:
        raise UserError("--images serves only --int8. Add that, or leave --images out.")
    classifier = load(folder := model_folder(model))
    require_onnx()
    refuse_to_overwrite(onnx, "--onnx", is_exported)
    # ONNX keeps large weights in a file of their own, which belongs to the model beside it.
    refuse_to_overwrite(onnx.with_name(f"{onnx.name}.data"), "--onnx", lambda _: is_exported(onnx))
    if int8:
        paths = _given(images, path_column) if images else _target_of(folder)
        same, count = export_int8(classifier, onnx, paths, not no_pixels)
        checked = f"gives the model's answer for {same:,} of {count:,} images"
    else:
        checked = f"agrees with PyTorch to {export_onnx(classifier, onnx, not no_pixels):.1e}"
    size = classifier.input_size
    pixels = "" if no_pixels else "`pixels`, uint8 RGB of shape (batch, height, width, 3), or "
    print(
        f"Wrote {onnx}, which {checked}. It takes {pixels}`images`, float32 RGB from 0 to 1 of "
        f"shape (batch, 3, {size}, {size}). Its metadata holds the class names."
    )


def _given(images: Path, path_column: list[str] | None) -> list[Path]:
    check_columns([images], columns := parse(Columns, {"path_column": path_column}))
    return [entry.path for entry in iter_images(images, columns=columns)]


def _target_of(model: Path) -> list[Path]:
    """Of a model that lies in a workspace, which may be one of its earlier models."""
    model = model.absolute()
    for workspace in model.parents[len(layout.Run._fields) :]:
        files = Files(workspace / layout.index(model.parents[1].name))
        if (workspace / layout.PARAMS).is_file() and files.file.exists():
            return [workspace / path for path in files.paths]
    raise UserError(
        f"--int8 needs some of the target's images, and {model} lies in no workspace that lists "
        "them. Give them with --images PATH."
    )
