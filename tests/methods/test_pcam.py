from dataclasses import replace

import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from pcam.data.batches import LabelledFeatures, RoundData
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader
from pcam.data.views import Preprocessing
from pcam.methods.cdtrans import CDTrans
from pcam.methods.parts.boxes import crop_and_resize, scaled_maps
from pcam.methods.pcam import PCaM
from pcam.networks.blocks import run_vit
from pcam.pairing import PairingSettings, make_pairs
from tests.methods import literal
from tests.tiny import (
    SIZE,
    assert_close,
    gradients,
    noise_set,
    random_images,
    randomise,
    task_of,
    tiny_batch,
    tiny_vit,
)

LOADER = Loader(Preprocessing(size=SIZE), torch.device("cpu"), batch_size=5)


def build(family="vit", kind=PCaM, **settings):
    return kind(tiny_vit(3, family), kind.Settings(**settings)).eval()


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("domains")
    return task_of(noise_set(folder / "s", 9), torch.arange(9) % 3, noise_set(folder / "t", 8, 1))


def two_rounds(method, task):
    """The curricula before and after the weights change."""
    first = method.prepare(task, LOADER, RoundData())
    randomise(method, seed=1)
    second = method.refresh(task, LOADER, first, method.predict_domain(task.target, LOADER))
    return first.state_dict(), second.state_dict()


@pytest.mark.parametrize("form", ["contrast", "variance"])
@pytest.mark.parametrize("family", ["vit", "registers"])
def test_the_objective_is_cdtrans_plus_the_focus_loss(family, form):
    method, batch = build(family, focus_weight=30, focus_form=form), tiny_batch(2)
    patches = slice(method.vit.num_prefix_tokens, None)
    focus = 30 * literal.mean(
        literal.focus_loss(literal.layer_maps(method.vit, source, target, patches), form)
        for source, target in zip(batch.source, batch.target, strict=True)
    )
    losses = method(batch, 0.5)
    assert_close(losses, build(family, CDTrans)(batch, 0.5) | {"focus": focus})
    assert_close(gradients(losses["focus"], method), gradients(focus, method))


def test_with_all_parts_off_it_is_cdtrans(task):
    def behaviour(method):
        losses = method(tiny_batch(), 0.5)
        slopes = gradients(sum(losses.values()), method)
        return losses, slopes, method.infer(random_images(2)), two_rounds(method, task)

    bare = build(crop=False, focus_weight=0, focus_at_prediction=True)
    torch.testing.assert_close(behaviour(bare), behaviour(build(kind=CDTrans)), rtol=0, atol=0)


@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize("boxes", [False, True])
@pytest.mark.parametrize("rollout", ["self", "both"])
def test_pairs_and_boxes_refresh_on_their_own(task, rollout, boxes, pairs):
    method = build(rollout=rollout, refresh_boxes=boxes, refresh_pairs=pairs)
    first, second = two_rounds(method, task)
    assert {
        name: not torch.equal(first[name], second[name])
        for name in first
        if first[name] is not None
    } == {
        "pairs": pairs,
        "pseudo_labels": pairs,
        "source_boxes": boxes,
        "target_boxes": boxes,
    }


@pytest.mark.parametrize("refresh", [False, True])
def test_cdtrans_starts_from_given_pairs(task, refresh):
    method = build(kind=CDTrans, refresh_pairs=refresh)
    given = RoundData(torch.tensor([[0, 0]]), torch.zeros(8, dtype=torch.long))
    assert method.prepare(task, LOADER, given) is given
    source, target = (
        method.predict_domain(images, LOADER) for images in (task.source, task.target)
    )
    fresh = make_pairs(
        source.features,
        LabelledFeatures(target.features, target.probabilities),
        task.table,
        PairingSettings(),
    )
    expected = RoundData(fresh.pairs, fresh.pseudo_labels) if refresh else given
    assert_close(method.refresh(task, LOADER, given, target).state_dict(), expected.state_dict())


def test_reusing_the_targets_inference_changes_no_round(task):
    assert_close(
        two_rounds(build(rollout="self", focus_at_prediction=True), task),
        two_rounds(build(rollout="self", focus_at_prediction=False), task),
    )


@pytest.mark.parametrize("rollout", ["self", "cross", "both"])
@torch.no_grad()
def test_rollout_kinds(rollout):
    method, (image, partner) = build(rollout=rollout, rollout_layers=2), random_images(2)
    own = sum(literal.layer_maps(method.vit, image, image, slice(1))[1:])
    crossed = sum(literal.layer_maps(method.vit, partner, image, slice(1, None))[1:]) / 16
    expected = {"self": own, "cross": crossed, "both": own + crossed}[rollout]
    assert_close(method.rollout_maps(image[None], partner[None]), scaled_maps(expected[None]))
    assert_close(method.rollout_maps(image[None]), scaled_maps(own[None]))


def test_prediction_is_plain_unless_it_is_to_focus():
    plain, images = build(focus_at_prediction=False), random_images(3)
    assert plain.input_scale == 1
    assert_close(plain.infer(images).logits, plain.vit(images))
    assert plain.infer(images).boxes.tolist() == [[0, 0, 1, 1]] * 3
    method = build(focus_at_prediction=True)
    canvas = random_images(3, size=SIZE * method.input_scale)
    inference = method.infer(canvas)
    assert (inference.boxes[:, 2:] - inference.boxes[:, :2]).min() < 1
    assert_close(inference[:2], run_vit(method.vit, crop_and_resize(canvas, inference.boxes, SIZE)))
    with torch.autocast("cpu", torch.bfloat16):
        assert method.infer(canvas).boxes.dtype == torch.float32


@pytest.mark.parametrize(
    ("settings", "centre_crop", "box"),
    [
        ({"zooms": 1}, 1, [0.375, 0.125, 0.875, 0.625]),
        ({"zooms": 2}, 1, [0.5, 0.25, 0.75, 0.5]),
        ({"zooms": 1, "min_box_side": 0.1}, 1, [0.5, 0.25, 0.75, 0.5]),
        ({"zooms": 1, "min_box_side": 0.1, "box_margin": 0.2}, 1, [0.45, 0.2, 0.8, 0.55]),
        ({"zooms": 1}, 0.5, [0.5, 0.25, 0.75, 0.5]),
    ],
)
def test_zooming_closes_in_on_an_object(tmp_path, monkeypatch, settings, centre_crop, box):
    """With brightness for attention, the right box is known."""
    image = Image.new("RGB", (96, 48))
    image.paste("white", (48, 12, 72, 24))
    image.save(tmp_path / "square.png")
    images = ImageSet([tmp_path / "square.png"])
    method = build(focus_at_prediction=True, **{"box_margin": 0, "min_box_side": 0.5} | settings)
    monkeypatch.setattr(
        method.locator,
        "maps",
        lambda _, crops, partners: scaled_maps(F.avg_pool2d(crops[:, 0], 4).flatten(1)),
    )
    loader = replace(LOADER, preprocessing=Preprocessing(size=SIZE, centre_crop=centre_crop))
    round_data = method.prepare(task_of(images, torch.tensor([0]), images), loader, RoundData())
    found = (
        round_data.source_boxes,
        round_data.target_boxes,
        method.predict_domain(images, loader).boxes,
    )
    assert_close(torch.cat(found), torch.tensor([box] * 3))


@torch.no_grad()
def test_weighing_fades_each_patch_by_its_rollout():
    method, batch = build(crop=False, weigh_patches=True, focus_weight=0), tiny_batch()

    def faded(image):
        rollout, image = sum(literal.layer_maps(method.vit, image, image, slice(1))), image.clone()
        for patch, weight in enumerate((rollout / rollout.mean()).clamp(max=1)):
            top, left = 4 * (patch // 4), 4 * (patch % 4)
            image[:, top : top + 4, left : left + 4] *= weight
        return image

    source, target = (torch.stack([*map(faded, each)]) for each in (batch.source, batch.target))
    expected = CDTrans(method.vit)(batch._replace(source=source, target=target), 0)
    assert_close(method(batch, 0), expected)


def test_an_explanation_ends_in_the_box_of_the_prediction(tmp_path):
    method, images = build(focus_at_prediction=True).eval(), noise_set(tmp_path, 5)
    loader = Loader(Preprocessing(size=SIZE, centre_crop=0.8), torch.device("cpu"))
    (found,) = method.explain(images, torch.tensor([3, 1]), loader)
    assert found.maps.shape == (2, method.settings.zooms + 1, 4, 4)
    assert_close(torch.tensor(found.boxes[:, 0]), torch.tensor([[0.1, 0.1, 0.9, 0.9]] * 2))
    assert_close(
        torch.tensor(found.boxes[:, -1]), method.predict_domain(images, loader).boxes[[3, 1]]
    )
