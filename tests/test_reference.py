import torch
from PIL import ImageOps
from torch.nn import functional as F

import pcam
from pcam.data.loading import Loader
from pcam.data.views import Preprocessing, plain_view, to_pixels
from pcam.reference import ReferenceFeatures, ReferenceSettings
from tests.tiny import SIZE, noise_set, tiny_vit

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
