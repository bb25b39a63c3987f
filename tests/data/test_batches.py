import hashlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from pcam.data.batches import Batches, RoundData, Task
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader
from pcam.data.views import WHOLE, Augmentation, Preprocessing
from pcam.errors import UserError
from tests.tiny import assert_close, noise_set

STRONG = Augmentation(zoom=(0.8, 1.5), stretch=1.3, rotate=20, flip=True, colour=0.3)
CPU = torch.device("cpu")


def numbered_set(folder, numbers):
    """Red is an image's number. Green is lit in the right half only."""
    for number in numbers:
        image = Image.new("RGB", (16, 16), (number, 0, 0))
        image.paste((number, 255, 0), (8, 0, 16, 16))
        image.save(folder / f"{number}.png")
    return ImageSet([folder / f"{number}.png" for number in numbers])


def numbers(images):
    return images[:, 0, 0, 0].tolist()


@pytest.fixture
def plain(tmp_path):
    source, target = numbered_set(tmp_path, range(6)), numbered_set(tmp_path, range(100, 103))
    return Batches(Task(source, torch.arange(6) + 10, target), RoundData(), 4, 8, Augmentation(), 0)


@pytest.fixture
def augmented(tmp_path):
    task = Task(noise_set(tmp_path / "s", 5), torch.arange(5), noise_set(tmp_path / "t", 3, 1))
    return Batches(task, RoundData(), 4, 8, STRONG, 0)


def test_a_batch_depends_on_its_seed_and_number_alone(augmented):
    in_order = [augmented[number] for number in range(12)]
    for number in (11, 0, 5):
        torch.manual_seed(number)
        torch.testing.assert_close(replace(augmented)[number], in_order[number], rtol=0, atol=0)
    assert not torch.equal(replace(augmented, seed=1)[0].source, in_order[0].source)
    assert len(torch.cat([batch.source for batch in in_order]).unique(dim=0)) == 48


def test_small_batches_join_to_a_large_one(augmented):
    """So ranks and accumulation can split a step without changing what it sees."""
    halves = replace(augmented, batch_size=2)
    for whole, *parts in zip(augmented[1][:3], halves[2][:3], halves[3][:3], strict=True):
        assert torch.equal(whole, torch.cat(parts))


def test_each_epoch_shows_each_image_once_with_its_label(plain):
    batches = [plain[number] for number in range(3)]
    sources = numbers(torch.cat([batch.source for batch in batches]))
    targets = numbers(torch.cat([batch.target for batch in batches]))
    assert sorted(sources[:6]) == sorted(sources[6:]) == list(range(6))
    assert sources[:6] != sources[6:]
    assert all(sorted(targets[at : at + 3]) == [100, 101, 102] for at in (0, 3, 6, 9))
    assert (torch.cat([batch.source_labels for batch in batches]) - 10).tolist() == sources


def test_without_a_target(plain):
    batch = replace(plain, task=replace(plain.task, target=None))[0]
    assert batch[2:] == (None, None)
    assert torch.equal(batch.source, plain[0].source)


def test_pairs_keep_their_pseudo_labels_and_boxes(plain):
    left, right = [0, 0, 0.25, 1], [0.75, 0, 1, 1]
    round_data = RoundData(
        pairs=torch.tensor([[0, 2], [1, 0], [5, 1], [5, 2]]),
        pseudo_labels=torch.tensor([7, 8, 9]),
        source_boxes=torch.tensor([left, right] * 3),
        target_boxes=torch.tensor([right, left, right]),
    )
    batch = replace(plain, round_data=round_data)[0]
    rows = zip(numbers(batch.source), numbers(batch.target), batch[3].tolist(), strict=True)
    assert sorted(rows) == [(0, 102, 9), (1, 100, 7), (5, 101, 8), (5, 102, 9)]
    for images, lit in [(batch.source, {1, 5}), (batch.target, {100, 102})]:
        green = images[:, 1].float().mean(dim=(1, 2)).tolist()
        assert green == [255 * (number in lit) for number in numbers(images)]


@pytest.mark.parametrize("workers", [0, 1])
def test_loading_normalises_and_leaves_the_global_generator_alone(augmented, workers):
    loader, state = Loader(Preprocessing(size=8), CPU, workers), torch.get_rng_state()
    for number, loaded in zip([3, 1], loader.load(augmented, [3, 1]), strict=True):
        source, labels, target, _ = augmented[number]
        assert_close(loaded, [source / 127.5 - 1, labels, target / 127.5 - 1, None])
    assert torch.equal(torch.get_rng_state(), state)


def test_a_scan_gives_every_row_once_in_order(plain):
    loader = Loader(Preprocessing(size=8, mean=(0, 0, 0), std=(1, 1, 1)), CPU, batch_size=4)
    views = loader.views(plain.task.source, scale=2)
    backwards = replace(views, indices=torch.arange(6).flip(0))
    first, second = loader.scan(lambda *columns: columns, views, backwards)
    assert first.shape == (6, 3, 16, 16)
    assert numbers((255 * first).round()) == numbers((255 * second).round())[::-1] == [*range(6)]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_changed_file_is_named_without_a_traceback(tmp_path, workers):
    paths = noise_set(tmp_path, 2).paths
    images = ImageSet(paths, [hashlib.sha256(paths[0].read_bytes()).hexdigest()] * 2)
    loader = Loader(Preprocessing(size=8), CPU, workers)
    with pytest.raises(UserError, match=r"^[^\n]*1\.png has changed"):
        loader.scan(lambda pixels: [pixels], loader.views(images))


def test_a_lost_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"Cannot read .*gone\.png"):
        ImageSet([tmp_path / "gone.png"]).view(0, WHOLE, 8)


def test_a_view_is_the_same_whatever_was_decoded_before(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (128, 128, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "image.jpg")
    whole, corner = (0, 0, 1, 1), (0, 0, 0.2, 0.2)
    fresh, used = (ImageSet([tmp_path / "image.jpg"]) for _ in range(2))
    detail = used.view(0, corner, 16)
    assert torch.equal(used.view(0, whole, 16), fresh.view(0, whole, 16))
    (tmp_path / "image.jpg").unlink()
    assert torch.equal(used.view(0, corner, 16), detail)
