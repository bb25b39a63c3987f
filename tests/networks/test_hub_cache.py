"""Backbones and teachers from the hub's cache without a network, in each format of weights."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from pcam.encoders.backbone import BackboneSettings, load_backbone
from pcam.encoders.cards import describe_encoder
from pcam.encoders.frozen import Encoder
from pcam.errors import UserError
from tests.toy import same_weights

NAME, COMMIT = "someone/model", "0123456789" * 4
LOADERS = {
    "backbone": lambda name: load_backbone(BackboneSettings(name=name, image_size=16)).new_network(
        1
    ),
    "teacher": lambda name: Encoder.pretrained(describe_encoder(name)),
}
WRITERS = {"model.safetensors": save_file, "pytorch_model.bin": torch.save}


@pytest.fixture
def snapshot(encoders, tmp_path, monkeypatch):
    """Without weights. The hub's listing has both formats, and files that were never fetched."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--someone--model"
    folder = repository / "snapshots" / COMMIT
    shutil.copytree(encoders["dinov2"], folder, ignore=shutil.ignore_patterns("*.safetensors"))
    names = ["README.md", "other.json", "config.json", *WRITERS]
    listing = {"format_version": 1, "files": {n: {"size": 1, "blob_id": COMMIT} for n in names}}
    for path, text in (("refs/main", COMMIT), (f"trees/{COMMIT}.json", json.dumps(listing))):
        (repository / path).parent.mkdir()
        (repository / path).write_text(text)
    return folder


def write_shards(weights, folder, name):
    shards = [name.replace(".", f"-0000{number}-of-00002.") for number in (1, 2)]
    places = {key: shards[number % 2] for number, key in enumerate(weights)}
    for shard in shards:
        WRITERS[name]({k: v for k, v in weights.items() if places[k] == shard}, folder / shard)
    (folder / f"{name}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return shards


@pytest.fixture
def weights(encoders):
    return load_file(f"{encoders['dinov2']}/model.safetensors")


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("file", WRITERS)
@pytest.mark.parametrize("role", LOADERS)
def test_each_format_loads(role, file, sharded, snapshot, weights, encoders, caplog):
    caplog.set_level("INFO", "pcam")
    if sharded:
        write_shards(weights, snapshot, file)
    else:
        WRITERS[file](weights, snapshot / file)
    load = LOADERS[role]
    for name in (NAME, str(snapshot)):
        assert same_weights(load(name), load(encoders["dinov2"]))
    assert "Downloading" not in caplog.text


def test_a_cached_teacher_draws_no_bar(snapshot, weights, capsys):
    save_file(weights, snapshot / "model.safetensors")
    (snapshot / "other.json").write_text("{}")
    assert describe_encoder(NAME).revision == COMMIT
    assert "Fetching" not in capsys.readouterr().err


@pytest.mark.parametrize("role", LOADERS)
def test_a_missing_shard_is_refused(role, snapshot, weights):
    shards = write_shards(weights, snapshot, "model.safetensors")
    (snapshot / shards[1]).unlink()
    with pytest.raises(UserError, match="could not be downloaded"):
        LOADERS[role](NAME)
    with pytest.raises(UserError, match=shards[1]):
        LOADERS[role](str(snapshot))


@pytest.mark.parametrize("text", ["", "[]", '{"weight_map": {}}', '{"weight_map": {"a": "../b"}}'])
def test_a_damaged_index_is_named(text, snapshot):
    (snapshot / "model.safetensors.index.json").write_text(text)
    with pytest.raises(UserError, match=r"index\.json does not list"):
        LOADERS["backbone"](NAME)
