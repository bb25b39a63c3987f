"""Folders of tiny random encoders, as Transformers and timm publish them."""

import json

import timm
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.toy import COLOURS

LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = LAYERS | {"intermediate_size": 32, "image_size": 16, "patch_size": 4}
WORDS = ["pad", "unknown", "a", "photo", "image", "of", *COLOURS, "crimson"]
TEXT = LAYERS | {"intermediate_size": 32, "vocab_size": len(WORDS), "max_position_embeddings": 8}
TEXT |= {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]


def write_encoders(folder):
    t = transformers
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        built = {
            "siglip": t.SiglipModel(t.SiglipConfig(text_config=TEXT, vision_config=VISION)),
            "clip": t.CLIPModel(
                t.CLIPConfig(text_config=TEXT, vision_config=VISION, projection_dim=8)
            ),
            "dinov2": t.Dinov2Model(t.Dinov2Config(**LAYERS, image_size=16, patch_size=4)),
            "dinov3": t.DINOv3ViTModel(t.DINOv3ViTConfig(**VISION)),
            "vit": t.ViTForImageClassification(t.ViTConfig(**VISION)),
            "convnext": t.ConvNextModel(
                t.ConvNextConfig(num_stages=2, hidden_sizes=[8, 8], depths=[1, 1])
            ),
            "resnet": t.ResNetModel(t.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])),
        }
        resnet = timm.create_model("test_resnet", num_classes=5)
        deep = LAYERS | {"num_hidden_layers": 6, "image_size": 16, "patch_size": 2}
        built["deep"] = t.Dinov2Model(t.Dinov2Config(**deep))
    processor = t.ViTImageProcessor(
        size={"height": 16, "width": 16}, image_mean=MEAN, image_std=STD
    )
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "unknown"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    for name, model in built.items():
        model.save_pretrained(folder / name)
        processor.save_pretrained(folder / name)
        if hasattr(model, "text_model"):
            t.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="pad").save_pretrained(
                folder / name
            )
    (folder / "timm").mkdir()
    data = {"input_size": [3, 24, 24], "mean": MEAN, "std": STD}
    config = {"architecture": "test_resnet", "num_classes": 5, "pretrained_cfg": data}
    (folder / "timm/config.json").write_text(json.dumps(config))
    save_file(resnet.state_dict(), folder / "timm/model.safetensors")
    return {path.name: str(path) for path in folder.iterdir()}


def learning_changes(encoders):
    """To the cpu preset, so that a tiny labeller is trained whatever the teachers say."""
    return [
        f"backbone={{name: {encoders['dinov2']}, image_size: 16}}",
        f"teachers={{encoders: [{encoders['vit']}]}}",
        "pretrain={steps: 1, batch_size: 8}",
        "adapt={steps: 4, batch_size: 8, frozen_blocks: 1, rounds: 2}",
        "learning={labeller: {steps: 120, batch_size: 8, lr: 0.003, rounds: 5, resolution: 0.75, "
        "below_certainty: 1.0, augmentation: {erase: 0.5}}}",
    ]
