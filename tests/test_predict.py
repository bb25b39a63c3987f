"""Every kind of image that `predict` takes gives what the file gives."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image

from pcam.errors import UserError
from tests.toy import COLOURS, toy_classifier, toy_method

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 24, 3), dtype=np.uint8)
OPAQUE = np.dstack([PIXELS, np.full((20, 24), 255, np.uint8)])


@pytest.fixture(scope="module")
def model():
    return toy_classifier(toy_method("source_only"), "source_only")


@pytest.fixture
def path(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "image.png")
    return tmp_path / "image.png"


@pytest.mark.parametrize(
    "make",
    [
        Image.open,
        lambda path: path.read_bytes(),
        lambda path: bytearray(path.read_bytes()),
        lambda _: PIXELS,
        lambda _: OPAQUE,
        lambda _: PIXELS / 255,
        lambda _: PIXELS.astype(np.float32),
        lambda _: PIXELS.astype(np.int64),
        lambda _: PIXELS.astype(np.uint16) * 257,
        lambda _: torch.from_numpy(PIXELS).permute(2, 0, 1),
        lambda _: (torch.from_numpy(PIXELS).permute(2, 0, 1) / 255).requires_grad_(),
    ],
)
def test_an_image_in_memory_predicts_as_its_file(make, model, path):
    (expected,) = model.predict(path)
    for (found,) in (model.predict(make(path)), model.predict([make(path)])):
        assert found == (None, *expected[1:])
        assert found.probabilities == expected.probabilities


def test_arrays_of_images_and_of_paths_are_batches(model, path):
    assert [each.path for each in model.predict(np.stack([PIXELS] * 2))] == [None] * 2
    assert [each.path for each in model.predict(np.array([str(path)] * 2))] == [str(path)] * 2
    grey = PIXELS[..., 0]
    assert model.predict(grey) == model.predict(grey[None]) == model.predict(np.dstack([grey] * 3))


@pytest.mark.parametrize("kind", ["jpg", "png", "tiff", "webp"])
def test_a_pil_image_is_turned_upright_once_and_left_unchanged(kind, model, tmp_path):
    exif, path = Image.Exif(), tmp_path / f"turned.{kind}"
    exif[0x0112] = 6
    Image.fromarray(PIXELS).save(path, exif=exif)
    with Image.open(path) as image:
        assert model.predict(image)[0][1:] == model.predict(path)[0][1:]
        assert model.predict(image)[0].box == (0, 0, 20, 24)


def test_probabilities_are_the_softmax_of_the_logits(model, path):
    view = Image.fromarray(PIXELS).resize((16, 16), Image.Resampling.BILINEAR)
    logits = model.method.vit(torch.tensor(np.array(view)).permute(2, 0, 1)[None] / 127.5 - 1)
    weights = np.exp(logits[0].tolist())
    (found,) = model.predict(path)
    assert list(found.probabilities) == list(COLOURS)
    assert list(found.probabilities.values()) == pytest.approx(weights / weights.sum(), abs=1e-5)
    name, label, confidence, box = found
    assert (name, confidence, box) == (str(path), found.probabilities[label], (0, 0, 24, 20))
    for copy in (pickle.loads(pickle.dumps(found)), found._replace(path=name)):
        assert (copy, copy.probabilities) == (found, found.probabilities)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (None, "position 1: it is of the type NoneType"),
        (b"text", "position 1: not a readable"),
        (np.zeros((8, 8, 2)), r"shape \(8, 8, 2\) is no image"),
        (np.zeros((0, 8, 3)), "is no image"),
        (PIXELS / 127.5 - 1, "fit no known range"),
        (np.full((8, 8), np.nan), "fit no known range"),
        (Image.new("RGB", (0, 0)), "not between 1 and"),
    ],
)
def test_what_is_no_image_is_named(image, message, model):
    with pytest.raises(UserError, match=message):
        model.predict([PIXELS, image])
