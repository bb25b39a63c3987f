import math
from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pcam.methods.parts.boxes import (
    bounding_boxes,
    crop_and_resize,
    heaviest_region,
    scaled_maps,
    widen,
)
from tests.tiny import assert_close, random_images

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
seeds, sides, thresholds = st.integers(0, 10**6), st.integers(1, 8), st.floats(0, 0.99)


def random_rollout(seed, side):
    return torch.rand(3, side * side, generator=torch.Generator().manual_seed(seed)) ** 2


def cells(mask):
    return set(map(tuple, mask[0].nonzero().tolist()))


def flood_filled(left):
    while left:
        region = [left.pop()]
        for row, column in region:
            touching = left & set(product(range(row - 1, row + 2), range(column - 1, column + 2)))
            left -= touching
            region += touching
        yield set(region)


def literal_box(region, side):
    """PCaM, Eq. 7."""
    rows, columns = zip(*region, strict=True)
    return torch.tensor([min(columns), min(rows), max(columns) + 1, max(rows) + 1]) / side


def focused_boxes(rollout, threshold):
    maps = scaled_maps(rollout)
    return bounding_boxes(heaviest_region(maps, maps > threshold))


def contains(outer, inner):
    low, high = inner[:, :2] - outer[:, :2], outer[:, 2:] - inner[:, 2:]
    return torch.cat([low, high]).min() >= -1e-6


def test_maps_run_from_zero_to_one_and_a_flat_one_keeps_the_image():
    rollout = torch.tensor([[2.0, 3, 4, 6], [5, 5, 5, 5]])
    assert scaled_maps(rollout).tolist() == [[[[0, 0.25], [0.5, 1]]], [[[1, 1], [1, 1]]]]
    assert focused_boxes(rollout, 0.3).tolist() == [[0, 0.5, 1, 1], [0, 0, 1, 1]]


@seeded
@given(seeds, sides, thresholds)
def test_regions_and_boxes_equal_a_flood_fill(seed, side, threshold):
    maps = scaled_maps(random_rollout(seed, side))
    masks = maps > threshold
    regions = heaviest_region(maps, masks)
    for one, mask, region, box in zip(maps, masks, regions, bounding_boxes(regions), strict=True):
        weighed = [(sum(one[0][at] for at in r), r) for r in flood_filled(cells(mask))]
        expected = max(weighed, key=lambda pair: pair[0])[1]
        assert cells(region) == expected
        assert_close(box, literal_box(expected, side))


@pytest.mark.parametrize("side", [7, 8, 16])
def test_a_winding_region_stays_whole(side):
    snake = torch.zeros(side, side, dtype=torch.bool)
    snake[::2], snake[1::4, -1], snake[3::4, 0] = True, True, True
    masks = torch.stack([snake.rot90(turns) for turns in range(4)])[:, None]
    assert torch.equal(heaviest_region(masks.float(), masks), masks)


@seeded
@given(seeds, sides, thresholds, thresholds)
def test_boxes_nest_as_the_threshold_grows(seed, side, first, second):
    """A heaviest region may jump to another peak, but never out of the lower threshold's box."""
    rollout, (low, high) = random_rollout(seed, side), sorted([first, second])
    outer = bounding_boxes(scaled_maps(rollout) > low)
    assert contains(outer, bounding_boxes(scaled_maps(rollout) > high))
    assert contains(outer, focused_boxes(rollout, high))


@seeded
@given(seeds, st.integers(3, 8), st.floats(0.1, 0.9))
def test_small_noise_moves_a_box_no_more_than_a_small_change_of_threshold(seed, side, threshold):
    maps = scaled_maps(random_rollout(seed, side))
    noisy = scaled_maps(maps.flatten(1) + 0.01 * random_rollout(seed + 1, side))
    box = bounding_boxes(noisy > threshold)
    assert contains(bounding_boxes(maps > threshold - 0.03), box)
    assert contains(box, bounding_boxes(maps > threshold + 0.03))


@seeded
@given(seeds)
def test_small_noise_leaves_a_clear_object_its_box(seed):
    rollout = torch.zeros(3, 6, 6)
    rollout[:, 1:3, 2:5], rollout[:, 5, 0] = 1, 1
    boxes = focused_boxes(rollout.flatten(1) + 0.2 * random_rollout(seed, 6), 0.3)
    assert_close(boxes, torch.tensor([[2, 1, 5, 3]] * 3) / 6)


@seeded
@given(seeds, sides, thresholds, st.floats(0, 1), st.floats(0, 1))
def test_widened_boxes_stay_inside_the_image(seed, side, threshold, margin, min_side):
    boxes = focused_boxes(random_rollout(seed, side), threshold)
    wide = widen(boxes, margin, min_side)
    assert contains(torch.tensor([[0, 0, 1, 1]]), wide)
    assert contains(wide, boxes)
    expected = ((boxes[:, 2:] - boxes[:, :2]) * (1 + 2 * margin)).clamp(min_side, 1)
    assert_close(wide[:, 2:] - wide[:, :2], expected)


def test_widening_is_about_the_centre_except_at_an_edge():
    wide = widen(torch.tensor([[0.4, 0.9, 0.6, 1.0]]), 0.5, 0.3)
    assert_close(wide, torch.tensor([[0.3, 0.7, 0.7, 1.0]]))


def literal_crop(image, box, size):
    """PCaM, Eq. 8-9, at pixel centres."""
    side, (left, top, right, bottom) = image.shape[-1], box.tolist()
    crop = torch.zeros(3, size, size)
    for row, column in product(range(size), repeat=2):
        m = min(max((top + (bottom - top) * (row + 0.5) / size) * side - 0.5, 0), side - 1)
        n = min(max((left + (right - left) * (column + 0.5) / size) * side - 0.5, 0), side - 1)
        for i, j in product((math.floor(m), math.floor(m) + 1), (math.floor(n), math.floor(n) + 1)):
            weight = (1 - abs(m - i)) * (1 - abs(n - j))
            crop[:, row, column] += weight * image[:, min(i, side - 1), min(j, side - 1)]
    return crop


@pytest.mark.parametrize("size", [8, 4])
def test_crop_and_resize(size):
    images = random_images(3, size=8)
    boxes = torch.tensor([[0, 0, 1, 1], [0.1, 0.3, 0.8, 0.6], [0.5, 0, 1, 0.25]])
    crops = torch.stack([literal_crop(*pair, 8) for pair in zip(images, boxes, strict=True)])
    assert_close(crops[0], images[0])
    averaged = crops.reshape(3, 3, size, 8 // size, size, 8 // size).mean(dim=(3, 5))
    assert_close(crop_and_resize(images, boxes, size), averaged)
