from dataclasses import replace

import pytest
import torch
from PIL import ImageOps
from torch.nn import functional as F

import pcam
from pcam.data.decoding import Decoding
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader
from pcam.data.views import Preprocessing, plain_view, to_pixels
from pcam.encoders.backbone import Backbone, BackboneCard
from pcam.encoders.reference import (
    ReferenceFeatures,
    ReferenceSettings,
    domain_reference,
    mean_of_views,
)
from pcam.hashing import file_hash
from pcam.runtime import RuntimeSettings
from tests.tiny import SIZE, assert_close, noise_set, tiny_architecture, tiny_vit

LOADER = Loader(Preprocessing(size=SIZE), torch.device("cpu"))


@torch.no_grad()
def test_three_views_are_averaged(tmp_path):
    images, vit = noise_set(tmp_path, 2), tiny_vit().eval()
    image = pcam.read_image(images.paths[1])
    views = [
        plain_view(image, (0, 0, 1, 1), SIZE),
        ImageOps.mirror(plain_view(image, (0.125, 0.125, 0.875, 0.875), SIZE)),
        plain_view(image, (0.06, 0.06, 0.94, 0.94), SIZE).convert("L").convert("RGB"),
    ]
    pixels = torch.stack([to_pixels(view) for view in views]) / 127.5 - 1
    expected = F.normalize(vit.forward_head(vit.forward_features(pixels), pre_logits=True)).mean(0)
    found = ReferenceFeatures(images, LOADER, lambda: vit, ReferenceSettings(views=3))()[1]
    torch.testing.assert_close(found, expected, atol=5e-3, rtol=0)  # the greys round differently


@pytest.mark.parametrize(
    ("unsafe", "kept"), [("flip", [0, 2]), ("greyscale", [0, 1]), ("zoom", [0])]
)
def test_a_view_with_an_unsafe_change_is_left_out(tmp_path, unsafe, kept):
    given = noise_set(tmp_path, 2), LOADER, lambda: tiny_vit().eval(), ReferenceSettings(views=3)
    views = ReferenceFeatures(*given).each_view()
    expected = sum(views[:, each] for each in kept) / len(kept)
    assert_close(mean_of_views(views, [unsafe]), expected)
    assert_close(ReferenceFeatures(*given, unsafe=[unsafe])(), expected)


def test_features_are_computed_once_for_each_set_of_boxes(tmp_path):
    made, whole = [], torch.zeros(2, 16)
    reference = ReferenceFeatures(
        noise_set(tmp_path, 2), LOADER, lambda: made.append(1) or tiny_vit(), whole=whole
    )
    assert reference() is reference(torch.tensor([[0.0, 0, 1, 1]] * 2)) is whole
    assert not made
    boxes = torch.tensor([[0.0, 0, 0.5, 0.5]] * 2)
    assert reference(boxes) is reference(boxes.clone())
    assert len(made) == 1
    assert not torch.equal(reference(boxes), reference(boxes + 0.25))


@pytest.fixture
def through_cache(tmp_path, monkeypatch):
    """Checks the features against uncached ones, and returns how many views were decoded."""
    monkeypatch.setenv("PCAM_CACHE_DIR", str(tmp_path / "cache"))
    paths, seen, view = noise_set(tmp_path / "images", 5).paths, [], ImageSet.view
    monkeypatch.setattr(ImageSet, "view", lambda *given: seen.append(1) or view(*given))

    def run(rows, seed=0, heads=2, crop=1.0, views=1, white=None):
        card = BackboneCard(
            name="tiny",
            pretrained=True,
            blocks=3,
            architecture=tiny_architecture(num_heads=heads),
            preprocessing=Preprocessing(size=SIZE, centre_crop=crop),
        )
        backbone = Backbone(card, tiny_vit(0, seed=seed).state_dict)
        images = ImageSet(paths, [*map(file_hash, paths)], Decoding(white_level=white)).select(rows)
        settings, loader = (
            ReferenceSettings(views=views),
            replace(LOADER, preprocessing=card.preprocessing),
        )
        expected = ReferenceFeatures(images, loader, backbone.untrained(), settings)()
        seen.clear()
        found = domain_reference(images, backbone, settings, RuntimeSettings(device="cpu"))
        assert_close(mean_of_views(found, ()), expected)
        return len(seen)

    return run


def test_a_domain_that_grows_costs_only_its_new_images(through_cache):
    assert [through_cache(rows) for rows in ([0, 1, 0, 2], [4, 2, 3, 1], [3, 0])] == [3, 2, 0]


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"heads": 4}, {"crop": 0.8}, {"views": 2}, {"white": 4095}]
)
def test_features_that_were_made_in_another_way_are_not_taken(change, through_cache):
    through_cache([0, 1])
    assert through_cache([0, 1], **change) == 2 * change.get("views", 1)
