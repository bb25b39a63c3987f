import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.numpy_helper import to_array
from onnxscript import ir
from PIL import Image

import pcam
from pcam import export
from pcam.data.decoding import Decoding
from pcam.errors import UserError
from pcam.exporting.pixels import add_pixels_input
from pcam.model import Classifier, UnknownHead
from pipeline.commands import export as command
from tests.toy import COLOURS, toy_classifier, toy_method, write_domain
from tests.workspaces import examples, small_settings

FOCUSED = {"focus_at_prediction": True}


def onnx_input(paths, size):
    """As docs/small-and-fast.md tells users to."""
    views = [pcam.read_image(p).resize((size, size), Image.Resampling.BILINEAR) for p in paths]
    return np.stack(views).transpose(0, 3, 1, 2).astype(np.float32) / 255


@pytest.mark.parametrize(
    ("name", "family", "settings"),
    [
        ("fftat", "distilled", {}),
        ("pcam", "registers", FOCUSED),
        ("pcam", "registers", FOCUSED | {"locate_by": "prototypes"}),
        ("pcam", "registers", FOCUSED | {"crop": False, "weigh_patches": True}),
    ],
)
def test_onnx_predicts_as_the_model_does(name, family, settings, task, tmp_path):
    method = toy_method(name, family, **settings)
    if name == "fftat":
        method.graph = torch.rand(method.graph.shape, generator=torch.Generator().manual_seed(0))
    if "locate_by" in settings:
        method.locator.copy_weights(method.vit, method.vit)
        method.locator.prototypes.normal_(generator=torch.Generator().manual_seed(0))
    model = toy_classifier(method, name, family)
    model.card = model.card.model_copy(update={"decoding": Decoding(white_level=4095)})
    export.export_onnx(model, tmp_path / "model.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()

    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == list(COLOURS)
    assert json.loads(metadata["preprocessing"])["white_level"] == 4095
    size, expected = json.loads(metadata["preprocessing"])["size"], model.predict(task.target.paths)
    _, probabilities, boxes = session.run(None, {"images": onnx_input(task.target.paths, size)})
    assert [COLOURS[label] for label in probabilities.argmax(axis=1)] == [p.label for p in expected]
    assert probabilities.max(axis=1) == pytest.approx([p.confidence for p in expected], abs=1e-4)
    assert boxes * [24, 20, 24, 20] == pytest.approx(np.array([p.box for p in expected]), abs=0.51)


@pytest.mark.parametrize("bias", [None, 20], ids=["without unknown", "with unknown"])
def test_the_docs_example_prints_the_models_answer(bias, task, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plain = toy_classifier(toy_method("source_only"), "source_only")
    head = bias and UnknownHead(weight=[0.1] * 16, bias=bias)
    model = Classifier(plain.method, plain.card.model_copy(update={"unknown": head}))
    export.export_onnx(model, Path("model.onnx"))
    Path("unlabelled").mkdir()
    pcam.read_image(task.target.paths[0]).save("unlabelled/0001.jpg")
    (example,) = (each for each in examples("own-data.md") if "onnxruntime" in each)
    assert "pcam" not in example
    exec(example, {})
    (expected,) = model.predict("unlabelled/0001.jpg")
    assert (expected.label == "(unknown)") == (bias == 20)
    assert capsys.readouterr().out.splitlines()[-1] == expected.label


def test_an_export_that_disagrees_replaces_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "TOLERANCE", -1)
    (tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(UserError, match="differs from PyTorch"):
        export.export_onnx(
            toy_classifier(toy_method("cdtrans"), "cdtrans"), tmp_path / "model.onnx"
        )
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"model.onnx": "earlier"}


@pytest.mark.parametrize("crop", [1.0, 0.875])
def test_pixels_of_any_size_are_resized_as_pillow_does(crop):
    text = (
        '<ir_version: 10, opset_import: ["" : 20]> same (float[batch, 3, 16, 16] images) '
        "=> (float[batch, 3, 16, 16] seen) { seen = Identity(images) }"
    )
    add_pixels_input(graph := ir.from_onnx_text(text), 16, crop)
    onnx.checker.check_model(proto := ir.to_proto(graph), full_check=True)
    session, margin = onnxruntime.InferenceSession(proto.SerializeToString()), (1 - crop) / 2
    for height, width in ((1, 1), (5, 40), (16, 16), (301, 77), (900, 1201)):
        pixels = np.random.default_rng(0).integers(0, 256, (2, height, width, 3), np.uint8)
        box = np.multiply([margin, margin, 1 - margin, 1 - margin], [width, height] * 2).tolist()
        views = [
            Image.fromarray(e).resize((16, 16), Image.Resampling.BILINEAR, box) for e in pixels
        ]
        (seen,) = session.run(None, {"pixels": pixels})
        wrong = np.abs(255 * seen.transpose(0, 2, 3, 1) - np.stack(views)).round()
        assert wrong.max() <= 1
        assert wrong.mean() < 0.02 or height > 2 * width  # Pillow then rounds its columns first


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Wide enough for its weights to outweigh its graph."""
    home = tmp_path_factory.mktemp("int8")
    write_domain(home / "a", 0)
    paths = write_domain(home / "b", 1, count=8, brighter=10)
    settings = small_settings("backbone.options.embed_dim=128", "pretrain.lr=0.001")
    pcam.adapt(home / "a", home / "b", "source_only", settings=settings).save(home / "model")
    return home / "model", paths


def test_int8_is_small_and_close_whatever_the_batch(trained, tmp_path):
    (folder, paths), model = trained, pcam.load(trained[0])
    assert export.export_int8(model, tmp_path / "model.onnx", [*paths, __file__]) == (24, 24)
    sizes = [
        each.stat().st_size for each in (tmp_path / "model.onnx", folder / "model.safetensors")
    ]
    assert sizes[0] < sizes[1] / 3
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.get_modelmeta().custom_metadata_map["weights"] == "int8"
    new = write_domain(tmp_path / "new", 2, brighter=10)
    pixels = np.stack([pcam.read_image(each) for each in new])
    together, alone = (session.run(["logits"], {"pixels": e})[0] for e in (pixels, pixels[7:8]))
    expected = model(torch.from_numpy(onnx_input(new, 16))).detach().numpy()
    assert together == pytest.approx(expected, abs=0.02 * float(np.abs(expected).max()))
    assert together[7:8] == pytest.approx(alone, abs=1e-5)
    graph = onnx.load(tmp_path / "model.onnx").graph
    factors = {node.input[1] for node in graph.node if node.op_type == "MatMulInteger"}
    tops = [np.abs(to_array(e)).max() for e in graph.initializer if e.name in factors]
    assert len(tops) >= 8 and 2 * 255 * int(max(tops)) < 2**15  # or AVX2 would overflow


def test_int8_that_changes_answers_replaces_nothing(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("pcam.exporting.int8._HEADROOM", 1e6)  # every activation rounds to zero
    (tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(UserError, match=r"only \d+ of 24 images, which is under 98%"):
        export.export_int8(pcam.load(trained[0]), tmp_path / "model.onnx", trained[1])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"model.onnx": "earlier"}


def test_int8_needs_images(trained, tmp_path):
    with pytest.raises(UserError, match=r"lies in no workspace.+--images"):
        command.run(trained[0], tmp_path / "model.onnx", int8=True)
    with pytest.raises(UserError, match="8 readable images are too few"):
        command.run(trained[0], tmp_path / "model.onnx", int8=True, images=trained[1][0].parent)


def test_without_pixels_the_only_input_is_a_plain_tensor(trained, tmp_path):
    command.run(trained[0], tmp_path / "model.onnx", no_pixels=True)
    inputs = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_inputs()
    assert [(each.name, each.type) for each in inputs] == [("images", "tensor(float)")]
