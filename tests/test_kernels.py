"""Fast prediction: close to float32, whatever the batch, and never from outdated weights."""

import threading
import warnings

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

import pcam
from pcam import devices, kernels
from pcam.costs import cost_of
from pcam.data import given
from pcam.errors import UserError
from pcam.kernels import inferring
from tests.tiny import randomise
from tests.toy import toy_classifier, toy_method

CPU = torch.device("cpu")
needs_bfloat16 = pytest.mark.skipif(
    not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()),
    reason="oneDNN cannot compute in bfloat16 here",
)
FOCUSED = {"focus_at_prediction": True}


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def halving(monkeypatch):
    """Even a tiny model predicts in bfloat16."""
    monkeypatch.setattr("pcam.methods.base.fastest_precision", lambda *_: torch.bfloat16)


@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [(torch.float32, 1e-5), pytest.param(torch.bfloat16, 0.03, marks=needs_bfloat16)],
)
@pytest.mark.parametrize("name", ["test_vit", "test_efficientnet", "test_convnext", "test_vit3"])
def test_a_network_gives_what_it_gives_in_float64(name, precision, tolerance):
    torch.manual_seed(0)
    network, images = timm.create_model(name, num_classes=5).eval(), noise(6, 3, 160, 160)
    with inferring(CPU, precision):
        found, alone = network(images), network(images[4:5])
    expected = network.double()(images.double())
    assert (found - expected).abs().max() < tolerance * expected.abs().max()
    assert found.dtype == torch.float32
    assert torch.equal(found[4:5], alone) or precision == torch.float32


@needs_bfloat16
@pytest.mark.parametrize(
    "options", [{"is_causal": True}, {"scale": 2.0}, {"attn_mask": noise(9, 9)}]
)
def test_attention_keeps_its_options(options):
    query, key, value = 2 * noise(3, 2, 4, 9, 8) - 1
    with inferring(CPU, torch.bfloat16):
        found = F.scaled_dot_product_attention(query, key, value, **options)
    assert (found - F.scaled_dot_product_attention(query, key, value, **options)).abs().max() < 0.02


@needs_bfloat16
@pytest.mark.parametrize("shape", [(6,), (5, 6), (1, 5, 6), (3, 5, 6), (2, 1, 5, 6)])
def test_a_product_broadcasts_as_usual(shape):
    left, right = noise(*shape), noise(3, 6, 4)
    with inferring(CPU, torch.bfloat16):
        found = left @ right
    torch.testing.assert_close(found.float(), left @ right, atol=0.03, rtol=0)


def test_a_product_whose_sums_follow_the_batch_is_taken_an_image_at_a_time():
    def steady(rows):
        calls.append(len(rows))
        return rows + 2

    def moody(rows):
        return rows + len(rows)

    rows, calls = noise(4, 200, 200), []
    assert torch.equal(kernels._as_if_alone(moody, [rows]), rows.bfloat16() + 1)
    kernels._as_if_alone(steady, [rows])
    calls.clear()
    kernels._as_if_alone(steady, [rows])
    assert calls == [4]


@pytest.mark.parametrize(
    "change",
    [lambda weight: weight.data.mul_(2), lambda weight: weight.detach()[7, 3].add_(5)],
    ids=["without a new version", "in one place"],
)
def test_changed_weights_are_laid_out_again(change):
    layer, rows = nn.Linear(80, 80), noise(2, 5, 80)
    with inferring(CPU, torch.float32):
        layer(rows)
    change(layer.weight)
    with inferring(CPU, torch.float32):
        found = layer(rows)
    torch.testing.assert_close(found, layer(rows))


@needs_bfloat16
@pytest.mark.parametrize(("name", "settings"), [("fftat", {}), ("pcam", FOCUSED), ("tvt", {})])
def test_a_prediction_is_the_same_in_any_batch(name, settings, task, halving):
    model, paths = toy_classifier(toy_method(name, **settings), name), task.target.paths
    together = [each.probabilities for each in model.predict(paths)]
    for size in (1, 5):
        assert [each.probabilities for each in model.predict(paths, size)] == together


@needs_bfloat16
def test_float32_can_be_asked_for(task, halving, tmp_path, monkeypatch):
    toy_classifier(toy_method("source_only"), "source_only").save(tmp_path)
    pixels = task.target.view(0, (0, 0, 1, 1), 16)
    expected = pcam.load(tmp_path)(pixels[None]).softmax(dim=1).max().item()

    def error(*precision):
        return abs(pcam.load(tmp_path, *precision).predict(pixels)[0].confidence - expected)

    assert error("fp32") < 1e-6 < error() < 0.03
    monkeypatch.setenv("PCAM_PRECISION", "fp32")
    assert error() < 1e-6 < error("auto")
    with pytest.raises(UserError, match="cannot be 'half'"):
        error("half")


@pytest.mark.parametrize(("limit", "has"), [("avx2", False), ("AVX512_CORE", False), ("ALL", True)])
def test_bfloat16_that_is_switched_off_is_not_used(limit, has, monkeypatch):
    monkeypatch.setattr(devices, "cpu_facts", lambda: {"avx512_bf16": True})
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    assert devices.has_bfloat16(CPU) == has


@pytest.fixture
def model():
    return toy_classifier(randomise(toy_method("source_only")), "source_only")


def test_files_are_decoded_while_the_model_works(model, task, monkeypatch):
    decoded, decode = threading.Semaphore(0), given.decode_for_view
    monkeypatch.setattr(given, "decode_for_view", lambda *a: (decode(*a), decoded.release())[0])
    filters, stream = [*warnings.filters], model.stream(task.target.paths, 4)
    next(stream)
    assert all(decoded.acquire(timeout=60) for _ in range(8))
    assert not decoded.acquire(blocking=False)
    assert len([*stream]) == len(task.target) - 1
    assert warnings.filters == filters


def test_a_bad_file_is_reported_in_its_turn(model, task, tmp_path):
    paths, seen = [*map(str, task.target.paths[:5])], []
    paths[1:1], paths[4:4] = [str(tmp_path / "missing.png")], [__file__]
    for each in model.stream(paths, 2, lambda error: seen.append(error.name)):
        seen.append(each.path)
    assert seen == paths


@pytest.mark.parametrize("as_file", [False, True])
def test_a_source_may_reuse_its_array_or_its_file(as_file, model, task, tmp_path):
    def frames():
        frame = np.empty((20, 24, 3), np.uint8)
        for path in task.target.paths:
            frame[:] = pcam.read_image(path)
            Image.fromarray(frame).save(tmp_path / "frame.png")
            yield tmp_path / "frame.png" if as_file else frame

    expected = [each[1:] for each in model.predict(task.target.paths, 4)]
    assert [each[1:] for each in model.stream(frames(), 4)] == expected


def test_the_cost_leaves_out_waiting_and_restores_the_threads(model, monkeypatch):
    clock, threads = iter(range(100)), torch.get_num_threads()
    monkeypatch.setattr("pcam.costs.thread_time", lambda: 0.064 * next(clock))
    assert dict(cost_of(model, 7)) == pytest.approx({"megabytes": 7, "milliseconds": 64 / 32})
    assert torch.get_num_threads() == threads
