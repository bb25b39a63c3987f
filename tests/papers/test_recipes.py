"""Each preset against the papers' and the authors' programs' figures, written out again here."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from pcam.config.benchmarks import BENCHMARKS
from pcam.config.presets import preset_text
from pcam.config.yaml_text import parse_yaml
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader
from pcam.data.views import Preprocessing
from pcam.encoders.backbone import BackboneSettings, load_backbone
from pcam.networks.architecture import create_network
from pcam.training.optimiser import Optimiser
from pcam.training.trainer import Trainer
from pipeline.config.schema import check_params
from tests.data.test_views import box_shown, ruler
from tests.tiny import (
    FAMILIES,
    SHAPE,
    SIZE,
    assert_close,
    random_images,
    task_of,
    tiny_architecture,
    tiny_vit,
)
from tests.toy import toy_method

CPU = torch.device("cpu")
every_preset = pytest.mark.parametrize("name", BENCHMARKS)


def preset(name):
    return check_params(parse_yaml(preset_text(name)))


def holds(settings, **expected):
    assert {key: getattr(settings, key) for key in expected} == pytest.approx(expected)


@every_preset
def test_cdtrans(name):
    (params, recipes), visda = preset(name), name == "visda"
    backbone = "deit_small_patch16" if name.endswith("small") else "deit_base_distilled_patch16"
    assert params.backbone.name.startswith(backbone) and not params.backbone.distillation_token
    holds(params.pretrain, warmup=0.5 if visda else 1, bias_lr_factor=2)
    holds(recipes["cdtrans"].training, bias_lr_factor=2)
    holds(params.backbone.options, neck=True, drop_path_rate=0.1)
    holds(params.pretrain, epochs=20 if visda else 10, lr=5e-4 if visda else 8e-3)
    holds(params.pretrain, label_smoothing=0.1, optimiser="sgd")
    holds(recipes["cdtrans"].training, lr=5e-5 if visda else 8e-3, clip=1, optimiser="sgd")


@every_preset
def test_pcam(name):
    (params, recipes), visda = preset(name), name == "visda"
    training, settings = recipes["pcam"].training, recipes["pcam"].settings
    holds(training, optimiser="sgd", momentum=0.9, weight_decay=1e-4, lr=8e-3 if visda else 3e-3)
    holds(training, epochs=40, warmup=10 / 40, batch_size=64)
    holds(settings, focus_weight=0.5 if visda else 1, focus_at_prediction=False, zooms=1)
    holds(settings, min_box_side=0, box_threshold=0.05, box_rule="every_scaled_patch")
    holds(settings, rollout="cross", rollout_of="tokens")
    assert params.backbone.image_size == 224


@every_preset
@pytest.mark.parametrize("method", ["tvt", "fftat"])
def test_tvt_and_fftat(name, method):
    recipe = preset(name)[1][method]
    rate = 0.03 if method == "tvt" else 0.07 if name == "visda" else 0.05
    holds(recipe.training, head_lr=rate, lr=rate / 10, discriminator_lr=rate / 10, optimiser="sgd")
    holds(recipe.training, weight_decay=0, clip=1, batch_size=64 if method == "tvt" else 16)
    steps, warmup = (5000, 500) if method == "tvt" else (10_000, 1000)
    steps = 20_000 if name.startswith(("visda", "domainnet")) else steps
    holds(recipe.training, steps=steps, warmup=warmup / steps)
    holds(recipe.backbone, name="google/vit-base-patch16-224-in21k", image_size=256)
    assert (recipe.backbone.options.dropout, recipe.preprocessing.std) == (0.1, (1, 1, 1))
    assert recipe.settings.start == "pretrained"
    if method == "fftat":
        holds(recipe.settings, fusion=1, graph=True, graph_blocks=None, pseudo_label_weight=0)
        holds(recipe.settings, fusion_strength=0.25, graph_form="paper", fuse_after_norm=False)


@pytest.mark.parametrize(
    ("name", "method", "task", "weights"),
    [
        ("office31", "tvt", ("dslr", "amazon"), (0.1, 0.01, 0.1)),
        ("office31", "tvt", ("amazon", "webcam"), (1, 0.01, 0.1)),
        ("office31", "fftat", ("dslr", "amazon"), (0.1, 0.2, 0.1)),
        ("office31", "fftat", ("webcam", "amazon"), (0.1, 0.2, 0)),
        ("office-home", "fftat", ("art", "clipart"), (0.1, 0.01, 0.01)),
        ("office-home", "fftat", ("real", "art"), (0.1, 0.1, 0.1)),
        ("visda", "tvt", ("synthetic", "real"), (1, 0.01, 1)),
        ("domainnet-split", "fftat", ("quickdraw", "real"), (0.1, 0.1, 0)),
    ],
)
def test_a_task_has_its_own_loss_weights(name, method, task, weights):
    settings = preset(name)[1][method].settings.for_task(*task)
    assert (settings.domain_weight, settings.patch_weight, settings.clustering_weight) == weights


def test_the_discriminators_and_the_head_move_at_their_own_rates():
    method, training = toy_method("fftat"), preset("office31")[1]["fftat"].training
    before = {name: parameter.clone() for name, parameter in method.named_parameters()}
    optimiser = Optimiser(method, training.model_copy(update={"clip": None}), CPU)
    optimiser.backward(sum(parameter.sum() for parameter in method.parameters()))
    optimiser.step(1.0)
    for name, parameter in method.named_parameters():
        rate = 0.05 if name.startswith("vit.head") else 0.005
        torch.testing.assert_close(parameter, before[name] - rate)


def test_cdtranss_biases_move_at_twice_the_rate():
    method, training = toy_method("cdtrans"), preset("office31")[1]["cdtrans"].training
    before = {name: parameter.clone() for name, parameter in method.named_parameters()}
    plain = training.model_copy(update={"clip": None, "weight_decay": 0})
    optimiser = Optimiser(method, plain, CPU)
    optimiser.backward(sum(parameter.sum() for parameter in method.parameters()))
    optimiser.step(1.0)
    for name, parameter in method.named_parameters():
        torch.testing.assert_close(parameter, before[name] - (0.016 if "bias" in name else 0.008))


@torch.no_grad()
def test_a_distilled_deit_runs_as_if_it_had_no_distillation_token(tmp_path):
    distilled, images = tiny_vit(family="distilled").eval(), random_images(3)
    save_file(distilled.state_dict(), path := tmp_path / "weights.safetensors")
    named = {"name": FAMILIES["distilled"], "weights": str(path), "image_size": SIZE}
    backbone = load_backbone(BackboneSettings(**named, options=SHAPE, distillation_token=False))
    plain = backbone.new_network(3).eval()
    patches = distilled.patch_embed(images) + distilled.pos_embed[:, 2:]
    first = (distilled.cls_token + distilled.pos_embed[:, :1]).expand(3, -1, -1)
    expected = distilled.norm(distilled.blocks(torch.cat([first, patches], dim=1)))
    assert_close(plain.forward_features(images), expected)
    assert backbone.card.architecture.timm_name == FAMILIES["deit"]


@pytest.mark.parametrize(
    ("name", "trained", "predicted"),
    [
        *((name, 224 / 256, 224 / 256) for name in ("source_only", "cdtrans", "pcam")),
        *((name, 256 / 288, 1) for name in ("tvt", "fftat")),
    ],
)
def test_the_region_that_each_method_sees(name, trained, predicted, tmp_path):
    """With a threshold of 0, PCaM's box keeps all that it was sought in."""
    params, recipes = preset("office31")
    recipe, seen = recipes[name], []
    settings = recipe.settings.model_copy(update={"box_threshold": 0})
    architecture = tiny_architecture().model_copy(update={"image_size": 32})
    method = recipe.kind(create_network(architecture, 2), settings)
    method.register_forward_pre_hook(
        lambda _, given: seen.extend(each for each in given[0][::2] if each is not None)
    )
    crop = (recipe.preprocessing or params.preprocessing).centre_crop
    loader = Loader(Preprocessing(size=32, centre_crop=crop, mean=(0, 0, 0), std=(1, 1, 1)), CPU)
    ruler().save(tmp_path / "ruler.png")
    images = ImageSet([tmp_path / "ruler.png"] * 2)
    short = {"steps": 1, "epochs": None, "batch_size": 32}
    task = task_of(images, torch.arange(2), images)
    trainer = Trainer(method, task, recipe.training.model_copy(update=short), loader)
    trainer.run()
    rates = [each.value for each in trainer.curves.points if "foreground_rate" in each.name]
    assert rates == pytest.approx([1, 1] * (name in ("cdtrans", "pcam")))

    def shown(views):
        return np.array([box_shown(255 * view.permute(1, 2, 0)) for view in views])

    boxes = shown(torch.cat(seen))
    assert np.abs(boxes[:, 2:] - boxes[:, :2]) == pytest.approx(trained, abs=0.012)
    assert (boxes.min(), boxes.max()) == pytest.approx((0, 1), abs=0.02)
    assert 0 < (boxes[:, 0] > boxes[:, 2]).mean() < 1  # some are mirrored
    infer, seen = method.infer, []
    method.infer = lambda views: seen.append(views) or infer(views)
    method.predict_domain(images, loader)
    margin = (1 - predicted) / 2
    assert shown(seen[0])[0] == pytest.approx([margin] * 2 + [1 - margin] * 2, abs=0.012)
