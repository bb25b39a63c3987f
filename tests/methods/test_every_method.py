import pytest
import torch

from pcam.errors import UserError
from pcam.methods import find_method
from pcam.networks.layers import freeze
from tests.methods import literal
from tests.tiny import STEPPING, assert_close, gradients, randomise, tiny_batch, tiny_vit

ADAPTING = [name for name in STEPPING if name != "linear_probe"]


def build(name, vit):
    return randomise(find_method(name)(vit))


def reached(method):
    sum(method(tiny_batch(), 0.5).values()).backward()
    return {name for name, p in method.named_parameters() if p.grad is not None}


@pytest.mark.parametrize("family", ["vit", "distilled", "registers"])
@pytest.mark.parametrize("name", STEPPING)
def test_every_trainable_parameter_gets_a_gradient(name, family):
    """DistributedDataParallel would otherwise wait for the missing one."""
    method = build(name, tiny_vit(3, family))
    assert reached(method) == {name for name, p in method.named_parameters() if p.requires_grad}


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("name", ADAPTING)
def test_frozen_blocks_get_no_gradient(name, checkpointing):
    vit = tiny_vit(3, "registers")
    freeze(vit, 1)
    vit.set_grad_checkpointing(checkpointing)
    trained = ("blocks.1.", "blocks.2.", "norm.", "head.")
    expected = {f"vit.{key}" for key, _ in vit.named_parameters() if key.startswith(trained)}
    assert {key for key in reached(build(name, vit)) if key.startswith("vit.")} == expected


@pytest.mark.parametrize("name", ADAPTING)
def test_checkpointing_repeats_blocks_and_keeps_gradients(name):
    found, calls = [], []
    for checkpointing in (False, True):
        method = build(name, tiny_vit(drop_path_rate=0.3))
        method.vit.set_grad_checkpointing(checkpointing)
        method.vit.blocks[0].norm1.register_forward_hook(lambda *_: calls.append(len(found)))
        torch.manual_seed(0)
        method(tiny_batch(), 0.5)  # leaves FFTAT a graph that is not all ones
        found.append(gradients(sum(method(tiny_batch(), 0.5).values()), method))
    assert_close(*found)
    assert calls.count(1) > calls.count(0)


@pytest.mark.parametrize("family", ["vit", "registers"])
@pytest.mark.parametrize("name", STEPPING)
def test_bfloat16(name, family):
    losses = []
    for enabled in (False, True):
        method = build(name, tiny_vit(3, family)).eval()
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            losses.append(method(tiny_batch(), 0.5))
            method.train()(tiny_batch(), 0.5)
            total = sum(method(tiny_batch(), 0.5).values())
    torch.testing.assert_close(*losses, rtol=0.05, atol=0.02)  # also that both are float32
    assert all(gradient.isfinite().all() for gradient in gradients(total, method).values())
    assert all(buffer.dtype == torch.float32 for buffer in method.buffers())


@pytest.mark.parametrize("name", ["source_only", "linear_probe"])
def test_baselines_are_smoothed_cross_entropy(name):
    kind, batch = find_method(name), tiny_batch()._replace(target=None)
    method = kind(tiny_vit(), kind.Settings(label_smoothing=0.2))
    logits = method.vit(batch.source)
    uniform = -logits.log_softmax(dim=1).mean()
    expected = 0.8 * literal.cross_entropy(logits, batch.source_labels) + 0.2 * uniform
    assert_close(method(batch, 0), {"source": expected})


def test_linear_probe_trains_heads_on_steady_features():
    method = build("linear_probe", tiny_vit(3, "distilled", drop_path_rate=0.5))
    torch.manual_seed(0)
    fresh = method(tiny_batch(8), 0)
    assert_close(method.train()(tiny_batch(8), 0), fresh)
    assert_close(method.eval()(tiny_batch(8), 0), fresh)
    assert {name.split(".")[1] for name in reached(method)} == {"head", "head_dist"}


def test_unknown_method():
    with pytest.raises(UserError, match="Did you mean 'fftat'"):
        find_method("ftat")
