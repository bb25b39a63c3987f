import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn import functional as F
from torchvision.transforms.v2.functional import to_pil_image

from pcam.data.decoding import Decoding
from pcam.data.image_set import ImageSet
from pcam.encoders import feature_store, hub
from pcam.encoders import teacher_features as features
from pcam.encoders.cards import describe_encoder, describe_teachers
from pcam.encoders.class_names import class_texts, name_weights
from pcam.encoders.frozen import Encoder
from pcam.errors import UserError
from pcam.hashing import file_hash
from pcam.networks.object_patches import ObjectPooling
from pcam.runtime import RuntimeSettings
from tests.teachers.tiny_encoders import VISION
from tests.tiny import assert_close, noise_set
from tests.workspaces import ROOT

PIXELS = torch.randint(256, (3, 3, 16, 16), generator=torch.Generator().manual_seed(0)).byte()


def processed(folder):
    from transformers import AutoImageProcessor

    images = [to_pil_image(each) for each in PIXELS]
    return AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")


@pytest.mark.parametrize(
    "name", ["siglip", "clip", "dinov2", "dinov3", "vit", "convnext", "resnet"]
)
@torch.no_grad()
def test_features_are_those_of_transformers_also_after_storing(name, encoders):
    from transformers import AutoModel

    model, inputs = AutoModel.from_pretrained(encoders[name]), processed(encoders[name])
    output = getattr(model, "get_image_features", model)(**inputs)
    expected = output.last_hidden_state[:, 0] if name == "vit" else output.pooler_output.flatten(1)
    card = describe_encoder(encoders[name])
    encoder = Encoder.pretrained(card)
    weights = encoder.stored_weights()
    assert not [key for key in weights if "text" in key]
    for each in (encoder, Encoder.restore(card, weights).train()):
        assert_close(each(PIXELS / 255), F.normalize(expected))


@torch.no_grad()
def test_features_are_those_of_timm_at_its_own_size(encoders):
    model = timm.create_model(f"local-dir:{encoders['timm']}", pretrained=True).eval()
    card = describe_encoder(encoders["timm"])
    images = F.interpolate(PIXELS / 255, 24, mode="bilinear")
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    expected = model.forward_head(model.forward_features((images - mean) / std), pre_logits=True)
    encoder = Encoder.restore(card, Encoder.pretrained(card).stored_weights())
    assert_close(encoder(PIXELS / 255), F.normalize(expected))


def patches_card(encoders, name):
    return describe_teachers([], encoders[name])[0]


@torch.no_grad()
def test_patches_are_pooled_from_the_later_blocks_at_half_the_size(encoders):
    from transformers import AutoModel

    model, outputs = AutoModel.from_pretrained(encoders["deep"]), []
    for block in model.encoder.layer[1:]:
        block.register_forward_hook(lambda _, __, output: outputs.append(output[:, 1:]))
    pixels = processed(encoders["deep"])["pixel_values"]
    model(F.interpolate(pixels, 8, mode="bilinear", antialias=True))
    layers = [*(F.layer_norm(each, [16]) for each in outputs[:-1]), model.layernorm(outputs[-1])]
    found = Encoder.pretrained(patches_card(encoders, "deep"))(PIXELS / 255)
    assert found.shape == (3, 5 * 16)
    assert_close(found, ObjectPooling(6, 4)(layers))


@pytest.mark.parametrize("name", ["siglip", "clip", "dinov2", "dinov3", "vit"])
@torch.no_grad()
def test_any_vit_of_transformers_gives_patches_also_after_storing(name, encoders):
    card = patches_card(encoders, name)
    encoder = Encoder.pretrained(card)
    found = encoder(PIXELS / 255)
    assert (card.size, found.shape) == (8, (3, 16))
    assert_close(Encoder.restore(card, encoder.stored_weights())(PIXELS[:1] / 255), found[:1])


@pytest.mark.parametrize("name", ["convnext", "resnet", "timm", "absent"])
def test_a_model_that_cannot_give_patches_is_refused_by_its_setting(name, encoders, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"in teachers\.patches, or set it to null"):
        patches_card(encoders | {"absent": "absent/teacher"}, name)


@pytest.mark.parametrize("name", ["siglip", "clip"])
@torch.no_grad()
def test_names_give_the_models_own_logits(name, encoders, monkeypatch):
    from transformers import AutoModel, AutoTokenizer

    monkeypatch.setattr("pcam.encoders.class_names._TEMPLATES", ("a photo of {}",))
    texts = class_texts(["Red", "SKU-17", "blue"], {"SKU-17": "crimson"})
    prompts = ["a photo of red", "a photo of crimson", "a photo of blue"]
    tokens = AutoTokenizer.from_pretrained(encoders[name])(
        prompts, padding="max_length", max_length=8
    )
    model = AutoModel.from_pretrained(encoders[name])
    theirs = model(torch.tensor(tokens["input_ids"]), **processed(encoders[name])).logits_per_image
    card = describe_encoder(encoders[name])
    ours = Encoder.pretrained(card)(PIXELS / 255) @ name_weights(card, texts).T
    assert_close(ours.log_softmax(dim=1), theirs.log_softmax(dim=1))


def test_names_become_words_and_a_description_needs_its_class():
    assert class_texts(["BaseballField", "back_pack", "007"], {}) == [
        "baseball field",
        "back pack",
        "007",
    ]
    with pytest.raises(
        UserError, match=r"'bakc_pack', which is no class.*Did you mean 'back_pack'"
    ):
        class_texts(["back_pack"], {"bakc_pack": "rucksack"})


def hashed(paths):
    return ImageSet(paths, [file_hash(path) for path in paths])


@pytest.fixture
def encode(encoders, tmp_path, monkeypatch):
    """Returns the features, and how many images were encoded for them."""
    monkeypatch.setenv("PCAM_CACHE_DIR", str(tmp_path / "cache"))
    counts, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda e, x: counts.append(len(x)) or forward(e, x))

    def run(paths, names=("dinov2",)):
        counts.clear()
        cards = [describe_encoder(encoders[name]) for name in names]
        runtime = RuntimeSettings(device="cpu", scan_batch_size=1)
        return features.encode_domain(hashed(paths), cards, runtime, "images")[0], sum(counts)

    return run


def test_an_image_is_encoded_once_for_each_encoder_and_view(encode, tmp_path):
    paths = noise_set(tmp_path / "images", 10).paths
    first, count = encode([*paths[:9], paths[0]])
    assert count == 9
    moved = Path(shutil.copy(paths[3], tmp_path / "renamed.png"))
    second, count = encode([paths[9], moved])
    assert (count, second[1].tolist()) == (1, first[3].tolist())
    Image.new("RGB", (9, 9)).save(moved)
    assert encode([moved])[1] == 1
    assert encode(paths, ["vit"])[1] == 10
    assert encode(paths, ["dinov2", "timm"])[1] == 20  # both now see a larger canvas


def test_features_are_kept_apart_for_each_white_level(encoders, tmp_path):
    path, cards = tmp_path / "deep.png", [describe_encoder(encoders["dinov2"])]
    Image.new("I;16", (9, 9), 2000).save(path)
    dark, bright = (
        features.encode_domain(
            ImageSet([path], [file_hash(path)], Decoding(white_level=level)),
            cards,
            RuntimeSettings(device="cpu"),
            "images",
        )[0]
        for level in (None, 4095)
    )
    assert not torch.equal(dark, bright)


def test_a_damaged_or_unwritable_cache_only_costs_time(encode, tmp_path, monkeypatch, caplog):
    paths = noise_set(tmp_path / "images", 2).paths
    first, _ = encode(paths)
    (file,) = tmp_path.glob("cache/features/*/*")
    file.write_bytes(file.read_bytes()[:-5])
    assert_close(encode(paths), (first, 2))
    monkeypatch.setenv("PCAM_CACHE_DIR", str(paths[0]))
    assert_close(encode(paths), (first, 2))
    assert "PCAM_CACHE_DIR" in caplog.text


def test_a_zeroed_block_in_the_cache_is_not_served(encode, tmp_path):
    paths = noise_set(tmp_path / "images", 2).paths
    first, _ = encode(paths)
    (file,) = tmp_path.glob("cache/features/*/*")
    file.write_bytes(file.read_bytes()[:-32] + bytes(32))
    assert_close(encode(paths), (first, 2))
    assert_close(encode(paths), (first, 0))


@pytest.mark.parametrize(
    ("edited", "kept"),
    [("encoders/frozen.py", False), ("data/images.py", False), ("methods/pcam.py", True)],
)
def test_features_belong_to_the_code_that_made_them(encode, tmp_path, monkeypatch, edited, kept):
    paths = noise_set(tmp_path / "images", 2).paths
    encode(paths)
    copy = shutil.copytree(ROOT / "pcam", tmp_path / "edited/pcam")
    with (copy / edited).open("a") as file:
        file.write("CHANGED = True\n")
    monkeypatch.setattr(feature_store, "__file__", str(copy / "encoders/feature_store.py"))
    monkeypatch.setattr(feature_store, "_code_behind", feature_store._code_behind.__wrapped__)
    assert encode(paths)[1] == (0 if kept else 2)


def test_a_teacher_that_masks_at_random_is_refused(encoders, tmp_path):
    from transformers import ViTMAEConfig, ViTMAEModel

    folder = shutil.copytree(encoders["vit"], tmp_path / "mae")
    ViTMAEModel(ViTMAEConfig(**VISION)).save_pretrained(folder)
    images, runtime = hashed(noise_set(tmp_path / "images", 2).paths), RuntimeSettings(device="cpu")
    for names in (([str(folder)], None), ([encoders["vit"]], str(folder))):
        with pytest.raises(UserError, match="mae' gives other features each time"):
            features.encode_domain(images, describe_teachers(*names), runtime, "images")


def test_a_description_counts_as_its_lower_case(encoders):
    """Like SigLIP 2's, this tokenizer keeps capitals."""
    card = describe_encoder(encoders["siglip"])
    assert torch.equal(
        name_weights(card, ["Crimson", "RED"]), name_weights(card, ["crimson", "red"])
    )


def test_bfloat16_is_close_and_cached_apart(encode, tmp_path, monkeypatch):
    paths, found = noise_set(tmp_path / "images", 3).paths, []
    for reduced in (False, True):
        monkeypatch.setattr("pcam.encoders.frozen.has_bfloat16", lambda _, reduced=reduced: reduced)
        found.append(encode(paths))
    assert not torch.equal(found[0][0], found[1][0])
    torch.testing.assert_close(*found, atol=0.02, rtol=0)


def test_patches_are_cached_apart_in_float32_and_spare_the_others(encoders, tmp_path, monkeypatch):
    monkeypatch.setenv("PCAM_CACHE_DIR", str(tmp_path / "cache"))
    images, runtime = hashed(noise_set(tmp_path / "images", 3).paths), RuntimeSettings(device="cpu")
    cards, found = describe_teachers([encoders["deep"]], encoders["deep"]), []
    for reduced, chosen in ((False, cards[:1]), (False, cards), (True, cards)):
        monkeypatch.setattr("pcam.encoders.frozen.has_bfloat16", lambda _, reduced=reduced: reduced)
        found.append(features.encode_domain(images, chosen, runtime, "images"))
    assert [each.shape[1] for each in found[1]] == [16, 80]
    assert torch.equal(found[1][1], found[2][1])
    assert len([*tmp_path.glob("cache/features/*/*")]) == 3


def test_a_local_folders_revision_follows_its_weights_and_missing_ones_are_refused(
    encoders, tmp_path
):
    folder = shutil.copytree(encoders["dinov2"], tmp_path / "copy")
    assert describe_encoder(str(folder)).revision == describe_encoder(encoders["dinov2"]).revision
    weights = load_file(folder / "model.safetensors")
    save_file({k: v for k, v in weights.items() if "cls" not in k}, folder / "model.safetensors")
    card = describe_encoder(str(folder))
    assert card.revision != describe_encoder(encoders["dinov2"]).revision
    with pytest.raises(UserError, match="1 weights are missing"):
        Encoder.pretrained(card)


@pytest.mark.parametrize("config", [{}, {"model_type": "bert"}, {"architecture": "nothing"}])
def test_a_folder_of_something_else_is_refused(config, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="is no image model"):
        describe_encoder(str(tmp_path))


def test_a_teacher_that_cannot_be_downloaded_is_named(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="'absent/teacher' is no local folder, and could not be"):
        describe_encoder("absent/teacher")


def test_a_mirror_is_asked_for_the_commit_that_it_has_files_of(encoders, tmp_path, monkeypatch):
    shutil.copytree(encoders["dinov2"], tmp_path / "older")

    def snapshot(repository, revision, allow_patterns, local_files_only=False, tqdm_class=None):
        if local_files_only:
            raise FileNotFoundError(repository)
        return tmp_path / (revision or "newer")

    monkeypatch.setattr(hub, "snapshot_download", snapshot)
    monkeypatch.setattr(hub, "hf_hub_download", lambda _, name, revision: tmp_path / "older" / name)
    assert describe_encoder("some/teacher").revision == "older"
