import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import pcam
from pcam import export
from pcam.data.decoding import Decoding
from pcam.errors import UserError
from pcam.model import Classifier, UnknownHead
from tests.toy import COLOURS, toy_classifier, toy_method
from tests.workspaces import examples

FOCUSED = {"focus_at_prediction": True}


def onnx_input(paths, size):
    """As docs/own-data.md tells users to."""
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
