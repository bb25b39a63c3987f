"""Networks that are no plain ViT, as students."""

import pytest
import timm
import torch
from safetensors.torch import save_file

import pcam
from pcam.encoders.backbone import BackboneSettings, load_backbone
from pcam.errors import UserError
from pcam.export import TOLERANCE, export_onnx
from pcam.methods.source_only import SourceOnly
from pcam.networks.architecture import Architecture, create_network
from pcam.networks.layers import feature_map, freeze, run_network
from tests.tiny import assert_close, random_images, randomise, tiny_batch
from tests.toy import write_domain
from tests.workspaces import small_settings

# With batch normalisation, with a head of several layers, with tokens, and with two heads.
NETWORKS = ["test_efficientnet", "test_convnext", "test_vit3", "test_mambaout", "repvit_m0_9"]


def settings_for(name, *changes):
    return small_settings(f"backbone={{name: {name}, weights: random, image_size: 32}}", *changes)


@pytest.mark.parametrize("name", NETWORKS)
def test_it_runs_as_timm_runs_it_and_is_rebuilt_alike(name):
    backbone = load_backbone(BackboneSettings(name=f"timm/{name}", weights="random", image_size=64))
    network, images = randomise(backbone.new_network(3)).eval(), random_images(2, size=64)
    features, logits = run_network(network, images)
    assert_close(logits, network(images))
    assert features.ndim == 2
    assert feature_map(network, images).shape[:2] == (2, network.num_features)
    create_network(backbone.card.architecture, 3, blank=True).load_state_dict(network.state_dict())


@pytest.mark.parametrize("method", ["source_only", "self_training"])
def test_it_trains_predicts_and_exports(method, tmp_path):
    write_domain(tmp_path / "a", 0)
    paths = write_domain(tmp_path / "b", 1, brighter=10)
    settings = settings_for("test_resnet", "pretrain.steps=60")
    pcam.adapt(tmp_path / "a", tmp_path / "b", method, settings=settings).save(tmp_path / "model")
    model = pcam.load(tmp_path / "model")
    assert [each.label for each in model.predict(paths)] == [path.parent.name for path in paths]
    assert model.predict(paths[0])[0].confidence == pytest.approx(
        model.predict(paths)[0].confidence
    )
    assert export_onnx(model, tmp_path / "model.onnx") < TOLERANCE


def test_frozen_norms_stay_as_they_were_while_the_rest_trains(tmp_path):
    write_domain(tmp_path / "a", 0)
    write_domain(tmp_path / "b", 1, brighter=10)
    own = "method.self_training={start: pretrained, training: {frozen_norms: true}}"
    settings = settings_for("test_resnet", "pretrain.steps=1", own)
    network = pcam.adapt(
        tmp_path / "a", tmp_path / "b", "self_training", settings=settings
    ).method.vit
    assert not network.bn1.running_mean.any() and (network.bn1.weight == 1).all()
    assert network.conv1[0].weight.requires_grad and network.fc.weight.any()


def test_frozen_layers_keep_their_weights_and_their_statistics():
    network = create_network(Architecture(timm_name="test_resnet", image_size=16), 3)
    freeze(network, 6)
    before = {name: value.clone() for name, value in network.state_dict().items()}
    SourceOnly(network).train()(tiny_batch(), 0)
    assert [each.requires_grad for each in (network.conv1[0].weight, network.fc.weight)] == [0, 1]
    moved = {name for name, value in network.state_dict().items() if not value.equal(before[name])}
    assert "bn1.running_mean" not in moved
    assert "layer4.0.bn1.running_mean" in moved


def test_a_file_of_its_weights_loads_without_its_head(tmp_path):
    weights = timm.create_model("test_resnet", num_classes=7).state_dict()
    save_file(weights, file := tmp_path / "weights.safetensors")
    found = load_backbone(BackboneSettings(name="test_resnet", weights=str(file))).weights()
    torch.testing.assert_close(found, {k: v for k, v in weights.items() if not k.startswith("fc.")})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "dla34", "image_size": 112}, "Set backbone.image_size to 224"),
        ({"name": "test_resnet", "options": {"neck": True}}, "a plain ViT's"),
        ({"name": "test_resnet", "options": {"embed_dim": 8}}, "timm cannot build"),
    ],
)
def test_what_it_cannot_take_is_named(changes, message):
    with pytest.raises(UserError, match=message):
        load_backbone(BackboneSettings(weights="random", **changes))
