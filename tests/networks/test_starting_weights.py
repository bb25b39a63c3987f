import hashlib
import json

import pytest
import timm
from safetensors.torch import save_file

import pcam
from pcam.encoders import transformers_format
from pcam.encoders.backbone import BackboneSettings, load_backbone
from tests.networks.test_transformers_format import save
from tests.tiny import FAMILIES, SHAPE, SIZE, tiny_vit
from tests.toy import write_domain
from tests.workspaces import small_settings


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_repositorys_commit_and_a_folders_hash(tmp_path, monkeypatch):
    folder = tmp_path / "snapshots" / ("ab" * 20)
    save(folder)
    monkeypatch.setattr(transformers_format, "model_files", lambda *_, **__: folder)
    local, remote = (
        load_backbone(BackboneSettings(name=name, image_size=SIZE)).card.origin
        for name in (str(folder), "some/model")
    )
    assert local == {"sha256": sha256(folder / "model.safetensors")}
    assert remote == {"revision": "ab" * 20}


def test_a_timm_name_without_a_tag_is_resolved(monkeypatch):
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda *_, **__: None)
    settings = BackboneSettings(name=FAMILIES["vit"], image_size=SIZE, options=SHAPE)
    assert load_backbone(settings).card.origin == {
        "tag": timm.get_pretrained_cfg(FAMILIES["vit"]).tag
    }


@pytest.mark.parametrize("method", ["source_only", "tvt"])
def test_a_models_card_names_the_weights_that_it_started_from(method, tmp_path):
    file, name = tmp_path / "start.safetensors", FAMILIES["vit"]
    save_file(tiny_vit().state_dict(), file)
    for seed, domain in enumerate("ab"):
        write_domain(tmp_path / domain, seed, count=2)
    own = {"name": name, "weights": str(file), "image_size": SIZE, "options": SHAPE}
    settings = small_settings() | {
        "method.tvt": {"backbone": own},
        "backbone": own | {"weights": "random"},
    }
    pcam.adapt(tmp_path / "a", tmp_path / "b", method, preset="cpu", settings=settings).save(
        tmp_path / "m"
    )
    found = json.loads((tmp_path / "m/model.json").read_text())["provenance"]["starting_weights"]
    assert found == {
        "name": name,
        **({"sha256": sha256(file)} if method == "tvt" else {"weights": "random"}),
    }
