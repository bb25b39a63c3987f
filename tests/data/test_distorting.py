"""Each change of a strong view, against a plain calculation."""

import pytest
import torch
from scipy.ndimage import gaussian_filter

from pcam.data.distorting import CHANCES, DISTORTIONS, distort
from pcam.data.views import Augmentation

RANDOM = torch.Generator().manual_seed(0)
VIEWS = 0.4 + 0.2 * torch.rand(6, 3, 100, 100, generator=RANDOM)
DRAWN = torch.rand(6, CHANCES, generator=RANDOM)
STYLE = torch.tensor([[[0.01, 0.05, 0.1], [0.2, 0.7, 0.5]]])


def changed(key, views=VIEWS, chances=DRAWN, share=1.0):
    return distort(views, chances, STYLE, Augmentation(**{key: share}))


@pytest.mark.parametrize("key", DISTORTIONS)
def test_a_change_reaches_its_share_and_no_view_depends_on_its_batch(key):
    found = changed(key, share=0.5)
    wanted = DRAWN[:, DISTORTIONS.index(key)] < 0.5
    assert (found != VIEWS).flatten(1).any(dim=1).tolist() == wanted.tolist()
    torch.testing.assert_close(changed(key, VIEWS[4:], DRAWN[4:]), changed(key)[4:])


def test_restyling_gives_each_channel_the_styles_moments():
    found = changed("restyle").flatten(2)
    both = torch.stack([found.std(dim=2), found.mean(dim=2)], dim=1)
    torch.testing.assert_close(both, STYLE.expand(6, 2, 3), atol=1e-4, rtol=0.03)


def test_blur_is_gaussian():
    found = changed("blur", chances=torch.zeros(6, CHANCES))
    expected = torch.from_numpy(gaussian_filter(VIEWS.numpy(), (0, 0, 0.6, 0.6)))
    torch.testing.assert_close(*(e[..., 3:-3, 3:-3] for e in (found, expected)), atol=1e-4, rtol=0)


def test_noise_is_white_and_differs_between_views():
    noise = (changed("noise") - VIEWS).flatten(1)
    assert noise.std() == pytest.approx(0.05, rel=0.02) and noise.mean().abs() < 1e-3
    rows = torch.cat([noise, noise[:1].roll(1), noise[:1].roll(100)])
    assert (torch.corrcoef(rows) - torch.eye(8)).abs().max() < 0.03


def test_erasing_blanks_one_whole_square_and_inverting_swaps_black_and_white():
    blank = changed("erase", torch.zeros_like(VIEWS))[:, 0] == 0.5
    assert blank.any(dim=1).sum(dim=1).tolist() == blank.any(dim=2).sum(dim=1).tolist() == [28] * 6
    assert changed("invert", torch.zeros_like(VIEWS)).eq(1).all()
