import json
import pickle
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

import pcam
from pcam.errors import UserError
from tests.tiny import TRAINED
from tests.toy import COLOURS, toy_classifier, toy_method, toy_trainer

VARIANTS = [(name, {}) for name in TRAINED] + [("pcam", {"focus_at_prediction": True})]


def assert_same(predictions, expected):
    assert [(p.path, p.label, p.box) for p in predictions] == [
        (p.path, p.label, p.box) for p in expected
    ]
    confidences = [p.confidence for p in expected]
    assert [p.confidence for p in predictions] == pytest.approx(confidences, abs=1e-5)


@pytest.fixture
def folder(tmp_path):
    toy_classifier(toy_method("fftat"), "fftat").save(tmp_path / "model")
    return tmp_path / "model"


def edit_card(folder, **changes):
    card = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(card | changes))


@pytest.mark.parametrize(("name", "settings"), VARIANTS)
def test_a_prediction_depends_on_its_image_alone(name, settings, task, tmp_path):
    trainer = toy_trainer(toy_method(name, **settings), task)
    trainer.run()
    model, paths = toy_classifier(trainer.method, name), task.target.paths
    model.save(tmp_path)
    alone = [model.predict(path)[0] for path in paths]
    for each in (model, pcam.load(tmp_path), pcam.load(tmp_path).train()):
        assert_same(each.predict(paths), alone)
        shuffled = random.Random(0).sample(alone, len(alone))
        assert_same(each.predict([p.path for p in shuffled], batch_size=7), shuffled)
    confidences, labels = trainer.inference.probabilities.max(dim=1)
    assert [p.label for p in alone] == [COLOURS[label] for label in labels]
    assert [p.confidence for p in alone] == pytest.approx(confidences.tolist(), abs=1e-5)


def test_boxes_are_in_pixels_of_the_upright_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (800, 400)).save(tmp_path / "turned.jpg", exif=exif)
    model = toy_classifier(toy_method("source_only"), "source_only", centre_crop=0.5)
    assert model.predict(tmp_path / "turned.jpg")[0].box == (100, 200, 300, 600)


def test_loading_leaves_the_random_state_alone(folder):
    before = torch.get_rng_state()
    assert pcam.load(folder).classes == list(COLOURS)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 4}, "format_version 4.*Upgrade pcam"),
        ({"format_version": "1"}, "no valid format_version"),
        ({"method": "os"}, "Unknown method"),
        ({"classes": ["a", "b"]}, "not the one that model.json describes"),
        ({"architecture": {"timm_name": "hf-hub:a/b", "image_size": 16}}, "timm_name"),
    ],
)
def test_a_bad_card_is_refused(changes, message, folder):
    edit_card(folder, **changes)
    with pytest.raises(UserError, match=message):
        pcam.load(folder)


def test_weights_are_checked_against_the_cards_hash_if_it_has_one(folder):
    weights = folder / "model.safetensors"
    content = weights.read_bytes()
    weights.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(UserError, match="SHA-256 differs"):
        pcam.load(folder)
    edit_card(folder, provenance={})
    assert pcam.load(folder).classes == list(COLOURS)


def test_pickled_weights_are_never_run(folder):
    edit_card(folder, provenance={})

    class Touch:
        def __reduce__(self):
            return Path.touch, (folder / "ran",)

    (folder / "model.safetensors").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(UserError, match="damaged"):
        pcam.load(folder)
    assert not (folder / "ran").exists()


def test_the_library_trains_without_the_services(tmp_path):
    program = f"""
import pathlib, sys
sys.modules.update(dict.fromkeys(["dvc", "prefect", "mlflow", "faiss", "pipeline"]))
from tests.toy import toy_method, toy_task, toy_trainer
trainer = toy_trainer(toy_method("pcam"), toy_task(pathlib.Path({str(tmp_path)!r})))
trainer.run()
print(trainer.step)
"""
    root = Path(__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", program], cwd=root, text=True) == "6\n"
