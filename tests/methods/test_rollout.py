import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pcam.methods.parts.rollout import focus_loss, rollouts
from tests.methods import literal
from tests.tiny import FAMILIES, assert_close, random_images, tiny_vit


@pytest.mark.parametrize("layers", [None, 2])
@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_self_rollout(family, layers):
    vit, images = tiny_vit(3, family), random_images(2)
    (rollout,) = rollouts(vit, images, None, layers)
    maps = [literal.layer_maps(vit, image, image, slice(1)) for image in images]
    assert_close(rollout, torch.stack([sum(m[-(layers or 3) :]) for m in maps]))


@pytest.mark.parametrize("layers", [None, 1])
@pytest.mark.parametrize("family", ["vit", "distilled", "registers"])
@torch.no_grad()
def test_cross_rollout(family, layers):
    vit, images = tiny_vit(3, family), random_images(4)
    patches = slice(vit.num_prefix_tokens, None)
    maps = [literal.layer_maps(vit, images[i], images[2 + i], patches) for i in range(2)]
    expected = torch.stack([sum(m[-(layers or 3) :]) for m in maps])
    own, crossed = rollouts(vit, images[2:], images[:2], layers)
    assert_close(crossed, expected)
    assert_close(own, rollouts(vit, images[2:], None, layers)[0])


@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(st.integers(0, 10**6), st.integers(1, 5), st.sampled_from([0, 1, 1e4]))
def test_each_query_of_each_layer_adds_one_to_a_rollout(seed, layers, contrast):
    vit, images = tiny_vit(seed=seed), contrast * random_images(4, seed)
    with torch.no_grad():
        by_queries = dict(zip((1, 16), rollouts(vit, images[2:], images[:2], layers), strict=True))
    for queries, rollout in by_queries.items():
        assert rollout.min() >= 0
        assert rollout.sum(dim=1).numpy() == pytest.approx(queries * min(layers, 3), rel=1e-5)


@pytest.mark.parametrize("form", ["contrast", "variance"])
@pytest.mark.parametrize("side", [3, 4])
def test_focus_loss(form, side):
    maps = torch.rand(3, 2, side * side, generator=torch.Generator().manual_seed(0)) ** 4
    maps.requires_grad_()
    actual = focus_loss(list(maps), form)
    expected = literal.mean(literal.focus_loss(maps[:, image], form) for image in range(2))
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, maps), torch.autograd.grad(expected, maps))


@pytest.mark.parametrize("form", ["contrast", "variance"])
def test_focus_loss_prefers_a_peak_and_is_finite_on_its_centre(form):
    peak, flat = torch.eye(9)[4:5].requires_grad_(), torch.ones(1, 9)
    loss = focus_loss([peak], form)
    assert loss < focus_loss([flat], form)
    assert torch.autograd.grad(loss, peak)[0].isfinite().all()
