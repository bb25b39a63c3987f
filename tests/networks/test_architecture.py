import pytest
import torch
from pydantic import ValidationError
from timm.models.vision_transformer import ParallelScalingBlock, ResPostBlock, VisionTransformer

import pcam
from pcam.errors import UserError
from pcam.networks.architecture import Architecture, add_head, check_supported, create_network
from pcam.networks.layers import freeze
from tests.tiny import SHAPE, SIZE, random_images, tiny_architecture, tiny_vit


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("eva02_tiny_patch14_224", "it is a Eva"),
        ("vit_small_patch16_dinov3", "it is a Eva"),
        ("swin_tiny_patch4_window7_224", "it is a SwinTransformer"),
        ("beit_base_patch16_224", "it is a Beit"),
        ("resnet18", "it is a ResNet"),
        ("vit_base_patch16_siglip_224", "class token"),
        ("vit_medium_patch16_gap_256", "class token"),
        ("vit_tiny_r_s16_p8_224", "plain patch embedding"),
    ],
)
def test_a_method_that_needs_a_vit_refuses_other_models_before_any_work(name, fault):
    with pytest.raises(UserError, match=f"'{name}' does not fit: [^.]*{fault}.*self_training"):
        pcam.adapt("nowhere", "nowhere", "pcam", preset="cpu", settings={"backbone.name": name})


@pytest.mark.parametrize(
    ("option", "fault"),
    [
        ({"block_fn": ResPostBlock}, "blocks"),
        ({"block_fn": ParallelScalingBlock}, "blocks"),
        ({"global_pool": "avg"}, "class token"),
        ({"patch_drop_rate": 0.5}, "drops patches"),
    ],
)
def test_refusal_is_by_structure(option, fault):
    with pytest.raises(UserError, match=fault):
        check_supported(VisionTransformer(SIZE, **SHAPE, **option))


@pytest.mark.parametrize(("size", "nearest"), [(19, 20), (2, 4)])
def test_image_size_must_fit_the_patches(size, nearest):
    with pytest.raises(UserError, match=f"Try {nearest}"):
        create_network(tiny_architecture().model_copy(update={"image_size": size}), 3)


def test_impossible_shape():
    with pytest.raises(UserError, match=r"cannot build.*divisible"):
        create_network(tiny_architecture(num_heads=3), 3)


@pytest.mark.parametrize("name", ["hf-hub:someone/model", "local-dir:model", "../model"])
def test_an_architecture_cannot_point_elsewhere(name):
    with pytest.raises(ValidationError, match="timm_name"):
        Architecture(timm_name=name, image_size=224)


@pytest.mark.parametrize("family", ["vit", "distilled", "clip"])
def test_a_new_head_is_zero(family):
    vit = tiny_vit(0, family)
    add_head(vit, 5)
    assert torch.equal(vit(random_images(2)), torch.zeros(2, 5))


def test_freezing_none_all_or_too_many():
    vit = tiny_vit(3, "distilled")
    freeze(vit, 0)
    assert all(parameter.requires_grad for parameter in vit.parameters())
    freeze(vit, 3)
    trained = {name.split(".")[0] for name, p in vit.named_parameters() if p.requires_grad}
    assert trained == {"norm", "head", "head_dist"}
    with pytest.raises(UserError, match="4 blocks of a backbone that has 3"):
        freeze(vit, 4)
