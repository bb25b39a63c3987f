"""Augmentation and reference views leave out the changes that would erase a class."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import pcam
from pcam.steps.safe_changes import UNSAFE_CHANGES, erased_class
from tests.workspaces import small_settings

AUGMENTATION = "{zoom: [1.0, 1.1], flip: true, colour: 0.4, greyscale: 0.5%s}"
GREY, SQUARE = (200, 200, 200), [(8, 8), (24, 8), (24, 24), (8, 24)]
TASKS = {
    "flip": [([(4, 16), (28, 4), (28, 28)], GREY), ([(28, 16), (4, 4), (4, 28)], GREY)],
    "greyscale": [(SQUARE, (220, 40, 40)), (SQUARE, (20, 142, 40))],
    "colour": [(SQUARE, (150, 150, 150)), (SQUARE, (185, 185, 185))],
    "none": [
        ([(4, 12), (28, 12), (28, 20), (4, 20)], GREY),
        ([(12, 4), (20, 4), (20, 28), (12, 28)], GREY),
    ],
}


def draw(folder, classes, seed):
    random, paths = np.random.default_rng(seed), []
    for name, (corners, colour) in zip("ab", classes, strict=True):
        (folder / name).mkdir(parents=True)
        for number in range(12):
            image = Image.fromarray(random.integers(0, 20, (32, 32, 3), np.uint8))
            points = np.add(corners, random.uniform(-0.5, 0.5, 2))
            ImageDraw.Draw(image).polygon([*map(tuple, points)], colour)
            paths.append(folder / name / f"{number}.png")
            image.save(paths[-1])
    return paths


def trained(folder, task, method, more=""):
    draw(folder / "source", TASKS[task], 0)
    paths = draw(folder / "target", TASKS[task], 1)
    changes = (f"{part}.augmentation={AUGMENTATION % more}" for part in ("pretrain", "adapt"))
    settings = small_settings(
        "pretrain.steps=200", "pretrain.lr=0.002", "adapt.steps=10", "adapt.lr=0.0001", *changes
    )
    model = pcam.adapt(folder / "source", folder / "target", method, settings=settings)
    right = [
        each.label == path.parent.name
        for each, path in zip(model.predict(paths), paths, strict=True)
    ]
    return model.card.provenance[UNSAFE_CHANGES], np.mean(right)


@pytest.mark.parametrize("task", TASKS)
def test_only_the_change_that_erases_a_class_is_left_out(tmp_path, task):
    unsafe, accuracy = trained(tmp_path, task, "self_training")
    assert (set(unsafe), accuracy) == ({task} - {"none"}, 1)


def test_a_recipe_can_insist_on_its_mirror(tmp_path):
    unsafe, accuracy = trained(tmp_path, "flip", "source_only", ", checked: false")
    assert unsafe == {} and accuracy < 0.8


@pytest.mark.parametrize(
    ("before", "after", "erased"),
    [((1, 2), (0, 0), 0), ((1, 2), (1, 0), None), ((-1, 2), (-1, 0), 0)],
)
def test_a_class_is_erased_only_if_all_features_that_saw_it_lose_it(before, after, erased):
    margins = ([torch.full((4,), float(m)) for m in each] for each in (before, after))
    assert erased_class(*margins, torch.zeros(4, dtype=torch.long)) == erased
