import json

import pytest
import torch
import transformers
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.torch import load_file, save_file

from pcam.encoders.backbone import BackboneSettings, load_backbone
from pcam.errors import UserError
from pcam.networks.architecture import Architecture, create_network
from pcam.networks.blocks import run_vit
from tests.tiny import SIZE, assert_close, random_images, randomise

COMMON = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": SIZE,
    "patch_size": 4,
    "layer_norm_eps": 1e-2,  # large enough to show if it were ignored
}
MODELS = {
    "vit": ("ViTModel", {"intermediate_size": 29}),
    "vit_classifier": ("ViTForImageClassification", {"intermediate_size": 24, "qkv_bias": False}),
    "dinov2": ("Dinov2Model", {}),
    "swiglu": ("Dinov2Model", {"use_swiglu_ffn": True}),
    "registers": ("Dinov2WithRegistersForImageClassification", {"num_register_tokens": 3}),
}
NORMALISATION = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]}


def save(folder, kind="dinov2"):
    name, options = MODELS[kind]
    model_class = getattr(transformers, name)
    model = randomise(model_class(model_class.config_class(**COMMON, **options))).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(NORMALISATION))
    return model.base_model


def load(folder, size=SIZE, **settings):
    return load_backbone(BackboneSettings(name=str(folder), image_size=size, **settings))


def edit(path, **changes):
    values = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({k: v for k, v in values.items() if v is not None}))


@pytest.mark.parametrize("size", [SIZE, 8, 24])
@pytest.mark.parametrize("kind", MODELS)
def test_features_equal_the_librarys(tmp_path, kind, size, monkeypatch):
    model, images = save(tmp_path, kind), random_images(2, size=size)
    options = {"interpolate_pos_encoding": True} if kind.startswith("vit") else {}
    resize = torch.nn.functional.interpolate
    with monkeypatch.context() as patch:  # at other sizes, positions are antialiased on purpose
        patch.setattr(
            torch.nn.functional,
            "interpolate",
            lambda *a, **k: resize(*a, **k | {"antialias": True}),
        )
        expected = model(images, **options).last_hidden_state
    vit = load(tmp_path, size).new_network(1)
    assert_close(vit.forward_features(images), expected)
    assert_close(run_vit(vit, images)[0], expected[:, 0])


def test_the_architecture_rebuilds_from_json(tmp_path):
    save(tmp_path, "swiglu")
    backbone, images = load(tmp_path), random_images(2)
    copy = create_network(
        Architecture.model_validate_json(backbone.card.architecture.model_dump_json()), 0
    )
    copy.load_state_dict(backbone.weights())
    assert torch.equal(run_vit(copy, images)[0], run_vit(backbone.new_network(1), images)[0])


@pytest.mark.parametrize(
    ("changes", "mean", "std"),
    [
        ({}, *NORMALISATION.values()),
        ({"do_normalize": False}, [0] * 3, [1] * 3),
        ({"image_mean": 0.5, "image_std": 0.25}, [0.5] * 3, [0.25] * 3),
    ],
)
def test_normalisation(tmp_path, changes, mean, std):
    save(tmp_path)
    edit(tmp_path / "preprocessor_config.json", **changes)
    found = load(tmp_path).card.preprocessing
    assert ([*found.mean], [*found.std]) == (mean, std)


def test_older_checkpoints(tmp_path):
    save(tmp_path)
    expected = load(tmp_path).weights()
    torch.save(load_file(tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    assert_close(load(tmp_path).weights(), expected)


@pytest.mark.parametrize("lost", ["key.weight", "position_embeddings", "cls_token"])
def test_a_missing_weight_is_refused(tmp_path, lost):
    save(tmp_path, "registers")
    path = tmp_path / "model.safetensors"
    weights = {k: v.clone() for k, v in load_file(path).items() if not k.endswith(lost)}
    save_file(weights, path)
    with pytest.raises(UserError, match="missing"):
        load(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "preprocessor_config.json", "model.safetensors"])
def test_damaged_and_missing_files_are_named(tmp_path, name):
    save(tmp_path)
    (tmp_path / name).write_text("version https://git-lfs")
    with pytest.raises(UserError, match=name):
        load(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(UserError, match=f"has no {name}"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "swin"}, "'swin' model"),
        ({"hidden_act": "relu"}, "'relu'"),
        ({"hidden_size": None}, "hidden_size"),
    ],
)
def test_other_configurations_are_refused(tmp_path, changes, message):
    save(tmp_path)
    edit(tmp_path / "config.json", **changes)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


def test_the_shape_cannot_be_overridden(tmp_path):
    with pytest.raises(UserError, match="brings its own shape"):
        load(tmp_path, options={"depth": 1})


def test_a_failed_download_is_explained(monkeypatch):
    def offline(*_, **__):
        raise LocalEntryNotFoundError("offline")

    monkeypatch.setattr("pcam.encoders.hub.hf_hub_download", offline)
    with pytest.raises(UserError, match="could not be downloaded"):
        load("someone/model")
