import pytest
import torch
from timm.models.vision_transformer import VisionTransformer

from pcam.networks import blocks
from pcam.networks.architecture import check_supported
from tests.tiny import (
    FAMILIES,
    SHAPE,
    SIZE,
    assert_close,
    gradients,
    random_images,
    randomise,
    tiny_vit,
)


def assert_stock(vit):
    images = random_images(2)
    features, logits = blocks.run_vit(vit, images)
    assert_close(features, vit.forward_head(vit.forward_features(images), pre_logits=True))
    assert_close(logits, vit(images))
    assert_close(gradients(logits.sin().sum(), vit), gradients(vit(images).sin().sum(), vit))


@pytest.mark.parametrize(
    ("family", "prefix"), list(zip(FAMILIES, [1, 1, 2, 1, 1, 5, 1], strict=True))
)
def test_families_match_timm(family, prefix):
    vit = tiny_vit(3, family)
    assert vit.num_prefix_tokens == prefix
    assert_stock(vit)
    tokens = blocks.embed(vit, random_images(2))
    assert_close(blocks.run_block(vit.blocks[0], tokens), vit.blocks[0](tokens))


@pytest.mark.parametrize(
    "option",
    [
        {"qk_norm": True},
        {"scale_attn_norm": True},
        {"scale_mlp_norm": True},
        {"qkv_bias": False},
        {"fc_norm": True},
        {"dynamic_img_size": True},
        {"depth": 1},
    ],
    ids=str,
)
def test_optional_layers_match_timm(option):
    assert_stock(
        check_supported(randomise(VisionTransformer(SIZE, num_classes=3, **SHAPE | option)))
    )


def test_gated_attention_matches_timm():
    vit = tiny_vit()
    for block in vit.blocks:
        block.attn.gate = torch.nn.Linear(16, 16)
    assert_stock(randomise(vit))


def test_stochastic_depth_matches_timm():
    vit, images = tiny_vit(drop_path_rate=0.5), random_images(8)
    torch.manual_seed(0)
    expected = vit(images)
    torch.manual_seed(0)
    assert_close(blocks.run_vit(vit, images)[1], expected)
    assert not torch.allclose(vit.eval()(images), expected)


def test_attention_that_trains_in_bfloat16_gives_the_fused_kernels_values_and_gradients():
    block, random = tiny_vit().blocks[0].eval(), torch.Generator().manual_seed(0)
    exact = torch.randn(3, 2, 2, 5, 8, generator=random).bfloat16().float().requires_grad_()
    reduced = exact.detach().bfloat16().requires_grad_()
    ours = blocks.attend(block, *reduced)
    theirs = torch.nn.functional.scaled_dot_product_attention(*exact)
    (ours.square().sum() + theirs.square().sum()).backward()
    torch.testing.assert_close(ours.float(), theirs, atol=0.03, rtol=0.03)
    torch.testing.assert_close(reduced.grad.float(), exact.grad, atol=0.06, rtol=0.06)
