from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

import pcam
from pcam.data.batches import RoundData
from pcam.data.loading import Loader
from pcam.data.views import Preprocessing
from pcam.methods.parts.locator import LocatorSettings
from pcam.methods.parts.prototype_locator import PrototypeLocator
from tests.tiny import SIZE, assert_close, task_of, tiny_batch, tiny_vit
from tests.toy import toy_classifier, toy_method, toy_trainer

LOADER = Loader(Preprocessing(size=SIZE), torch.device("cpu"), batch_size=5)
LOCATING = {"locate_by": "prototypes", "focus_at_prediction": True, "box_threshold": 0.8}


def stock_patches(vit, views):
    (images,) = LOADER.scan(lambda batch: [batch], views)
    seen, last = [], vit.blocks[-1].attn
    with last.qkv.register_forward_hook(lambda module, inputs, output: seen.append(output)):
        patches = vit.forward_features(images)[:, vit.num_prefix_tokens :]
    query, key, _ = seen[0].unflatten(-1, (3, last.num_heads, -1)).unbind(dim=2)
    logits = torch.einsum("bhd,bnhd->bhn", query[:, 0], key[:, vit.num_prefix_tokens :])
    return images, F.normalize(patches, dim=-1), (logits * last.scale).softmax(dim=-1).mean(dim=1)


@torch.no_grad()
def test_maps_equal_a_calculation_on_stock_timm(task):
    vit = tiny_vit(family="registers").eval()
    locator = PrototypeLocator(LocatorSettings())
    source, target = LOADER.views(task.source), LOADER.views(task.target)
    locator.copy_weights(vit, vit)
    locator.learn_classes(LOADER, source, task.source_labels)
    sample_maps = locator.learn_domain(LOADER, target)

    _, patches, attention = stock_patches(vit, source)
    pooled = torch.einsum("bn,bnd->bd", attention, patches)
    images, patches, _ = stock_patches(vit, target)
    centre = patches.mean(dim=(0, 1))
    prototypes = [pooled[task.source_labels == label].mean(dim=0) for label in range(3)]
    cosines = [F.cosine_similarity(patches - centre, p - centre, dim=-1) for p in prototypes]
    best = torch.stack(cosines).amax(dim=0)
    best = best - best.amin(dim=1, keepdim=True)
    expected = (best / best.amax(dim=1, keepdim=True)).reshape(-1, 1, 4, 4)
    assert_close(locator.maps(vit, images), expected)
    assert_close(sample_maps, expected)


def test_objects_that_fill_the_frame_are_left_whole(task):
    method = toy_method("pcam", **LOCATING, crop_below=0.01).eval()
    round_data = method.prepare(task, LOADER, RoundData())
    assert (round_data.source_boxes, round_data.target_boxes, method.locator.vit) == (None,) * 3
    assert not method.locator.state_dict()
    assert toy_classifier(method, "pcam").predict(task.target.paths[0])[0].box == (0, 0, 24, 20)


def test_in_an_unfamiliar_domain_objects_as_large_as_the_sources_are_left_whole(task):
    method = toy_method("pcam", **LOCATING, crop_below=1).eval()
    same = task_of(task.source, task.source_labels, task.source)
    assert method.prepare(same, LOADER, RoundData()).target_boxes is not None
    round_data = method.prepare(replace(same, unfamiliar=True), LOADER, RoundData())
    assert (round_data.source_boxes, round_data.target_boxes) == (None, None)


@pytest.mark.parametrize("head", [1, 3])
def test_the_locator_stays_pretrained_and_is_saved_with_the_model(head, task, tmp_path):
    pretrained = tiny_vit(head, seed=5)
    method = toy_method("pcam", **LOCATING, crop_below=1)
    trainer = toy_trainer(method, replace(task, pretrained=lambda: pretrained))
    trainer.run()
    toy_classifier(method, "pcam").save(tmp_path)
    loaded = pcam.load(tmp_path)
    assert_close(loaded.method.locator.vit.blocks.state_dict(), pretrained.blocks.state_dict())
    boxes = [prediction.box for prediction in loaded.predict(task.target.paths)]
    expected = trainer.round_data.target_boxes * torch.tensor([24, 20, 24, 20])
    assert torch.tensor(boxes) == pytest.approx(expected, abs=0.51)
    assert len(set(boxes)) > 1


def test_fftat_adds_the_cross_entropy_of_its_pseudo_labels():
    settings = {"start": "source", "fusion": 0, "pseudo_label_weight": 0.5}
    method, batch = toy_method("fftat", **settings).eval(), tiny_batch()
    expected = 0.5 * F.cross_entropy(method.infer(batch.target).logits, batch.pseudo_labels)
    assert_close(method(batch, 0.5)["target"], expected)
