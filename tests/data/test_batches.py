import hashlib
import multiprocessing
import os
import signal
from dataclasses import replace

import psutil
import pytest
import torch
from PIL import Image

from pcam.data.batches import Batches, RoundData, Task
from pcam.data.feeding import KeptCuts
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader
from pcam.data.views import WHOLE, Augmentation, Preprocessing
from pcam.errors import UserError
from pcam.runtime import RuntimeSettings
from tests.tiny import assert_close, noise_set, task_of

STRONG = Augmentation(zoom=(0.8, 1.5), stretch=1.3, rotate=20, flip=True, colour=0.3)
CPU = torch.device("cpu")
UNSCALED = Loader(Preprocessing(size=8, mean=(0, 0, 0), std=(1, 1, 1)), CPU, batch_size=4)


def numbered_set(folder, numbers):
    """Red is an image's number. Green is lit in the right half only."""
    for number in numbers:
        image = Image.new("RGB", (16, 16), (number, 0, 0))
        image.paste((number, 255, 0), (8, 0, 16, 16))
        image.save(folder / f"{number}.png")
    return ImageSet([folder / f"{number}.png" for number in numbers])


def numbers(images):
    return (255 * images[:, 0, 0, 0]).round().tolist()


def load(batches, number):
    (batch,) = UNSCALED.load(batches, [number])
    return batch


@pytest.fixture
def plain(tmp_path):
    source, target = numbered_set(tmp_path, range(6)), numbered_set(tmp_path, range(100, 103))
    return Batches(
        task_of(source, torch.arange(6) + 10, target), RoundData(), 4, 8, Augmentation(), 0
    )


@pytest.fixture
def augmented(tmp_path):
    task = task_of(noise_set(tmp_path / "s", 5), torch.arange(5), noise_set(tmp_path / "t", 3, 1))
    return Batches(task, RoundData(), 4, 8, STRONG, 0)


def test_a_batch_depends_on_its_seed_and_number_alone(augmented):
    in_order = [load(augmented, number) for number in range(12)]
    for number in (11, 0, 5):
        torch.manual_seed(number)
        torch.testing.assert_close(
            load(replace(augmented), number), in_order[number], rtol=0, atol=0
        )
    assert not torch.equal(load(replace(augmented, seed=1), 0).source, in_order[0].source)
    assert len(torch.cat([batch.source for batch in in_order]).unique(dim=0)) == 48


def test_small_batches_join_to_a_large_one(augmented):
    """So ranks and accumulation can split a step without changing what it sees."""
    halves = replace(augmented, batch_size=2)
    batches = load(augmented, 1), load(halves, 2), load(halves, 3)
    for whole, *parts in zip(*(batch[:3] for batch in batches), strict=True):
        assert torch.equal(whole, torch.cat(parts))


def test_each_epoch_shows_each_image_once_with_its_label(plain):
    batches = [load(plain, number) for number in range(3)]
    sources = numbers(torch.cat([batch.source for batch in batches]))
    targets = numbers(torch.cat([batch.target for batch in batches]))
    assert sorted(sources[:6]) == sorted(sources[6:]) == list(range(6))
    assert sources[:6] != sources[6:]
    assert all(sorted(targets[at : at + 3]) == [100, 101, 102] for at in (0, 3, 6, 9))
    assert (torch.cat([batch.source_labels for batch in batches]) - 10).tolist() == sources


def test_without_a_target(plain):
    batch = load(replace(plain, task=Task(plain.task.table.without_target())), 0)
    assert batch[2:] == (None, None)
    assert torch.equal(batch.source, load(plain, 0).source)


def test_pairs_keep_their_pseudo_labels_and_boxes(plain):
    left, right = [0, 0, 0.25, 1], [0.75, 0, 1, 1]
    round_data = RoundData(
        pairs=torch.tensor([[0, 2], [1, 0], [5, 1], [5, 2]]),
        pseudo_labels=torch.tensor([7, 8, 9]),
        source_boxes=torch.tensor([left, right] * 3),
        target_boxes=torch.tensor([right, left, right]),
    )
    batch = load(replace(plain, round_data=round_data), 0)
    rows = zip(numbers(batch.source), numbers(batch.target), batch[3].tolist(), strict=True)
    assert sorted(rows) == [(0, 102, 9), (1, 100, 7), (5, 101, 8), (5, 102, 9)]
    for images, lit in [(batch.source, {1, 5}), (batch.target, {100, 102})]:
        green = images[:, 1].float().mean(dim=(1, 2)).tolist()
        assert green == [float(number in lit) for number in numbers(images)]


@pytest.mark.parametrize("workers", [0, 1])
def test_loading_normalises_and_leaves_the_global_generator_alone(augmented, workers):
    loader, state = Loader(Preprocessing(size=8), CPU, workers), torch.get_rng_state()
    for number, loaded in zip([3, 1], loader.load(augmented, [3, 1]), strict=True):
        source, labels, target, _ = load(augmented, number)
        assert_close(loaded, [2 * source - 1, labels, 2 * target - 1, None])
    assert torch.equal(torch.get_rng_state(), state)


def test_a_scan_gives_every_row_once_in_order(plain):
    views = UNSCALED.views(plain.task.source, scale=2)
    backwards = replace(views, indices=torch.arange(6).flip(0))
    first, second = UNSCALED.scan(lambda *columns: columns, views, backwards)
    assert first.shape == (6, 3, 16, 16)
    assert numbers(first) == numbers(second)[::-1] == [*range(6)]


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


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("room", [3, 8])
def test_images_are_decoded_once_where_there_is_room_and_give_the_same_batches(
    augmented, workers, room, tmp_path
):
    canvas = 3 * augmented[0].canvases[0].side ** 2
    loader = replace(UNSCALED, workers=workers, kept=KeptCuts(room * canvas))
    expected = [load(augmented, number) for number in range(9)]
    torch.testing.assert_close([*loader.load(augmented, range(9))], expected, rtol=0, atol=0)
    task = augmented.task
    assert len(loader.kept.find(c for n in range(9) for c in augmented[n].canvases)) == room
    if room == len(task.source) + len(task.target):
        for path in tmp_path.glob("*/*.png"):
            path.unlink()
        torch.testing.assert_close([*loader.load(augmented, range(9))], expected, rtol=0, atol=0)


def test_workers_leave_nothing_open_and_use_no_shared_memory(plain):
    """A tensor in shared memory costs a file descriptor, and room in /dev/shm."""
    loader, views, seen = replace(UNSCALED, workers=2), UNSCALED.views(plain.task.source), []

    def look(pixels, rows):
        mapped = psutil.Process().memory_maps()
        seen.extend(each.path for each in mapped if "/dev/shm/torch" in each.path)
        return [pixels, rows]

    before, counts = set(multiprocessing.active_children()), []
    for _ in range(2):
        assert loader.scan(look, views, torch.arange(6))[1].tolist() == [*range(6)]
        counts.append(psutil.Process().num_fds())
    assert counts[1] <= counts[0]
    assert not seen
    assert set(multiprocessing.active_children()) == before


def test_a_killed_worker_stops_the_loader_with_the_likely_cause(augmented):
    before = set(multiprocessing.active_children())
    loaded = replace(UNSCALED, workers=2).load(augmented, range(10_000))
    next(loaded)
    os.kill((set(multiprocessing.active_children()) - before).pop().pid, signal.SIGKILL)
    with pytest.raises(UserError, match="lack of memory"):
        list(loaded)


def test_workers_are_counted_from_the_cores_that_the_job_may_use(monkeypatch):
    monkeypatch.setattr("pcam.runtime.pick_device", lambda name: torch.device("cuda"))
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert RuntimeSettings().loader(Preprocessing(size=8)).workers == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_a_scan_in_reduced_precision_gives_float32(plain):
    layer, views = torch.nn.Linear(8, 2), UNSCALED.views(plain.task.source)
    exact, quick = (
        replace(UNSCALED, precision=each).scan(lambda pixels: [layer(pixels)], views)[0]
        for each in (torch.float32, torch.bfloat16)
    )
    assert quick.dtype == torch.float32
    assert 0 < (quick - exact).abs().max() < 0.02
