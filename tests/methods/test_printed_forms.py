"""The forms that the papers' presets use, against calculations on stock timm blocks."""

import pytest
import torch
from torch.nn import functional as F

import pcam
from pcam.errors import UserError
from pcam.methods.base import whole_images
from pcam.methods.cdtrans import CDTrans, run_streams
from pcam.methods.parts.locator import LocatorSettings
from pcam.methods.parts.rollout import rollouts
from pcam.methods.parts.rollout_locator import RolloutLocator
from pcam.methods.parts.target_labels import start_head
from pcam.networks.blocks import run_vit
from tests.methods import literal
from tests.tiny import (
    assert_close,
    random_images,
    table_of,
    tiny_architecture,
    tiny_batch,
    tiny_vit,
)
from tests.toy import toy_classifier, toy_method, toy_trainer

PRINTED = {"rollout": "cross", "rollout_of": "tokens", "box_rule": "every_patch", "min_box_side": 0}


def equation_5(vit, source, target):
    """Each layer's share of the rollout on one target image."""
    tokens, maps = vit._pos_embed(vit.patch_embed(torch.stack([source, target]))), []
    for block in vit.blocks:
        asking, asked = tokens[:, vit.num_prefix_tokens :]
        rows = [(asked @ patch / vit.embed_dim**0.5).softmax(dim=0) for patch in asking]
        maps.append(sum(rows))
        tokens = block(tokens)
    return maps


@pytest.mark.parametrize("family", ["vit", "distilled"])
def test_the_rollout_and_the_focus_loss_on_tokens(family):
    method, batch = toy_method("pcam", family, **PRINTED).eval(), tiny_batch()
    maps = [equation_5(method.vit, *pair) for pair in zip(batch.source, batch.target, strict=True)]
    _, found = rollouts(method.vit, batch.target, batch.source, of_tokens=True)
    assert_close(found, torch.stack([sum(each) for each in maps]))
    expected = literal.mean(literal.focus_loss(torch.stack(each), "contrast") for each in maps)
    assert_close(method(batch, 0)["focus"], expected)


@torch.no_grad()
def test_the_box_holds_every_patch_above_the_threshold(monkeypatch):
    raw = torch.full((3, 4, 4), 0.01)
    raw[0, 1, 2], raw[1, 0, 1], raw[1, 2, 3] = 40, 40, 0.06
    monkeypatch.setattr(
        "pcam.methods.parts.rollout_locator.rollouts", lambda *_: raw.view(1, 3, 16)
    )
    locator = RolloutLocator(LocatorSettings(**PRINTED, box_threshold=0.05))
    boxes, _ = locator.find(tiny_vit(), random_images(3), random_images(3))
    assert (4 * boxes).tolist() == [[2, 1, 3, 2], [1, 0, 4, 3], [0, 0, 4, 4]]


@torch.no_grad()
def test_the_scaled_box_does_not_depend_on_the_rollouts_level(monkeypatch):
    raw = torch.full((3, 4, 4), 11.0)
    raw[0, 1, 2], raw[0, 3, 3], raw[1, 0, 1], raw[1, 2, 3] = 21, 11.4, 21, 11.6
    monkeypatch.setattr(
        "pcam.methods.parts.rollout_locator.rollouts", lambda *_: raw.view(1, 3, 16)
    )
    settings = LocatorSettings(**PRINTED | {"box_rule": "every_scaled_patch"}, box_threshold=0.05)
    boxes, _ = RolloutLocator(settings).find(tiny_vit(), random_images(3), random_images(3))
    assert (4 * boxes).tolist() == [[2, 1, 3, 2], [1, 0, 4, 3], [0, 0, 4, 4]]


def test_blanking_hides_what_lies_outside_each_box_of_a_pair():
    settings = {"box_threshold": 0.8, "min_box_side": 0, "rollout": "cross"}
    blanking = toy_method("pcam", **settings, crop=False, blank_background=True).eval()
    batch, locator, halves = tiny_batch(), RolloutLocator(blanking.settings), []
    for images, partners in ((batch.source, batch.target), (batch.target, batch.source)):
        halves.append(torch.zeros_like(images))
        boxes = (16 * locator.find(blanking.vit, images, partners)[0]).round().int()
        for row, (left, top, right, bottom) in enumerate(boxes):
            halves[-1][row, :, top:bottom, left:right] = images[row, :, top:bottom, left:right]
    assert 0 < (halves[0] == 0).float().mean() < 1
    expected = toy_method("pcam").eval()(batch._replace(source=halves[0], target=halves[1]), 0)
    assert_close(blanking(batch, 0), expected)


def test_the_neck_normalises_each_stream_by_its_own_statistics():
    vit, images = tiny_vit(neck=True).train(), random_images(8)
    streams, head = run_streams(vit, images), vit.head
    for found, part in zip(streams[:2], images.chunk(2), strict=True):
        features = vit.forward_features(part)[:, 0]
        normed = (features - features.mean(0)) / (features.var(0, correction=0) + 1e-5).sqrt()
        expected = F.linear(head.gain * normed, head.weight, head.bias)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
    with pytest.raises(UserError, match="Raise batch_size"):
        run_streams(vit, images[:2])


def test_a_necked_model_is_saved_whole_and_predicts_each_image_alone(task, tmp_path):
    method = CDTrans(tiny_vit(family="distilled", neck=True))
    trainer = toy_trainer(method, task)
    trainer.run()
    model = toy_classifier(method, "cdtrans")
    architecture = tiny_architecture("distilled", neck=True)
    model.card = model.card.model_copy(update={"architecture": architecture})
    model.save(tmp_path / "model")
    alone = pcam.load(tmp_path / "model").predict(task.target.paths, batch_size=1)
    found = torch.tensor([[*each.probabilities.values()] for each in alone])
    assert_close(found, trainer.inference.probabilities)
    assert method.vit.head_dist.neck.running_mean.abs().min() > 0


@torch.no_grad()
def test_a_head_start_changes_the_logits_alike_behind_a_neck():
    images, labels, changes = random_images(6), torch.arange(6) % 3, []
    plain, necked = tiny_vit().eval(), tiny_vit(neck=True).eval()
    necked.load_state_dict(plain.state_dict(), strict=False)
    necked.head.neck.running_mean += 0.3
    necked.head.neck.running_var *= 2
    seen = whole_images(*run_vit(plain, images))
    for vit in (plain, necked):
        before = vit(images)
        start_head(vit, table_of(labels, len(labels)), seen, seen, labels)
        changes.append(vit(images) - before)
    assert_close(*changes)


def test_dropout_is_after_the_embedding_and_in_the_mlps_alone():
    rates = {n: m.p for n, m in tiny_vit(dropout=0.1).named_modules() if getattr(m, "p", 0)}
    mlps = {f"blocks.{block}.mlp.drop{place}" for block in range(3) for place in (1, 2)}
    assert rates == dict.fromkeys({"pos_drop", *mlps}, 0.1)
