import pytest
import timm
import torch
from safetensors.torch import save_file

from pcam.encoders.backbone import BackboneSettings, load_backbone
from pcam.errors import UserError
from tests.tiny import FAMILIES, SHAPE, SIZE, assert_close, tiny_vit


def load(weights, family="vit", size=SIZE):
    return load_backbone(
        BackboneSettings(
            name=FAMILIES[family], weights=str(weights), image_size=size, options=SHAPE
        )
    )


def headless(weights):
    return {key: value for key, value in weights.items() if not key.startswith("head")}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_local_file_loads_whole_without_its_head(tmp_path, family):
    weights = tiny_vit(7, family).state_dict()
    save_file(weights, tmp_path / "vit.safetensors")
    assert_close(load(tmp_path / "vit.safetensors", family).weights(), headless(weights))


@pytest.mark.parametrize("wrapper", [None, "model", "state_dict"])
def test_torch_files(tmp_path, wrapper):
    weights = tiny_vit().state_dict()
    torch.save({wrapper: weights} if wrapper else weights, tmp_path / "vit.pth")
    assert_close(load(tmp_path / "vit.pth").weights(), headless(weights))


@pytest.mark.parametrize("family", ["vit", "distilled", "registers"])
def test_positions_are_resampled_to_the_image_size(tmp_path, family):
    weights = tiny_vit(0, family).state_dict()
    weights["pos_embed"][:, -16:] = 2.0
    save_file(weights, tmp_path / "vit.safetensors")
    positions = load(tmp_path / "vit.safetensors", family, size=24).weights()["pos_embed"]
    assert_close(positions[:, -36:], torch.full((1, 36, 16), 2.0))
    assert_close(positions[:, :-36], weights["pos_embed"][:, :-16])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"norm.bias": None}, "1 missing, such as norm.bias"),
        ({"extra": torch.ones(1)}, "1 unexpected, such as extra"),
        ({"norm.bias": torch.ones(1)}, "1 of another shape, such as norm.bias"),
        ({"pos_embed": torch.ones(1, 20, 16)}, "does not fit"),
    ],
)
def test_loading_is_strict(tmp_path, change, message):
    weights = {k: v for k, v in (tiny_vit().state_dict() | change).items() if v is not None}
    save_file(weights, tmp_path / "vit.safetensors")
    with pytest.raises(UserError, match=message):
        load(tmp_path / "vit.safetensors")


@pytest.mark.parametrize("name", ["vit.safetensors", "vit.pth"])
@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"hello", b"PK\3\4cut"])
def test_damaged_files(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match="not a file of plain weights"):
        load(tmp_path / name)


@pytest.mark.parametrize("content", [torch.nn.Linear(1, 1), torch.ones(2), {"cls_token": 1}])
def test_files_of_other_objects(tmp_path, content):
    torch.save(content, tmp_path / "vit.pth")
    with pytest.raises(UserError, match="not a file of plain weights"):
        load(tmp_path / "vit.pth")


def test_missing_file(tmp_path):
    with pytest.raises(UserError, match="is no file"):
        load(tmp_path / "gone.pth")


@pytest.mark.parametrize(("family", "red"), [("vit", 0.5), ("dinov2", 0.485), ("clip", 0.4815)])
def test_normalisation_is_the_models_own(family, red):
    assert load("random", family).card.preprocessing.mean[0] == pytest.approx(red, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("vit_smal_patch14_dinov2", "Did you mean 'vit_small_patch14_dinov2'"),
        ("vit_tiny_patch16_224.nowhere", "nowhere"),
    ],
)
def test_misspelt_names(name, message):
    with pytest.raises(UserError, match=message):
        load_backbone(BackboneSettings(name=name, weights="random"))


@pytest.mark.parametrize("complete", [True, False])
def test_pretrained_weights_load_strictly(tmp_path, monkeypatch, complete):
    weights = tiny_vit(1000, "deit").state_dict()
    save_file(dict(list(weights.items())[not complete :]), tmp_path / "vit.safetensors")
    create, overlay = timm.create_model, {"file": str(tmp_path / "vit.safetensors")}
    monkeypatch.setattr(
        timm, "create_model", lambda *a, **k: create(*a, pretrained_cfg_overlay=overlay, **k)
    )
    if complete:
        assert_close(load("pretrained", "deit").weights(), headless(weights))
    else:
        with pytest.raises(UserError, match="Cannot load the pretrained weights"):
            load("pretrained", "deit")
