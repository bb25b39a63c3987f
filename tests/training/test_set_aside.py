"""Target images that no network trains on."""

import hashlib

import pytest
import torch

from pcam.data.batches import Batches, Task
from pcam.data.image_set import ImageSet
from pcam.data.image_table import ImageTable
from pcam.hashing import file_hash
from pcam.methods.parts.self_taught import SelfTaught
from pcam.steps.warm_start import take_over
from tests.tiny import STEPPING, randomise, tiny_vit
from tests.toy import toy_classifier, toy_method, toy_trainer, write_domain


def table_of(numbers, given=()):
    def images(numbers):
        hashes = [hashlib.sha256(b"%d" % each).hexdigest() for each in numbers]
        return ImageSet(hashes, hashes)

    names = ["a"] * (1 + len(given))
    source = images([-1, *given])
    return ImageTable.of(source, names, images(numbers), source.hashes[1:], set_aside=0.2)


def test_a_fifth_is_set_aside_but_none_of_a_small_target_and_not_too_many_of_a_large_one():
    assert not table_of(range(39)).aside.any()
    assert table_of(range(1000)).aside.sum() == pytest.approx(200, abs=30)
    assert table_of(range(20_000)).aside.sum() == pytest.approx(500, abs=60)


def test_copies_go_together_and_a_growing_target_sets_no_trained_image_aside():
    first = table_of(range(2000)).aside
    assert torch.equal(table_of([*range(2000)] * 2).aside, first.repeat(2))
    assert not (table_of(range(9000)).aside[:2000] & ~first).any()


def test_an_image_with_a_given_label_is_trained_on():
    assert table_of(range(100)).aside[:50].any()
    assert not table_of(range(100), given=range(50)).aside[:50].any()


@pytest.mark.parametrize("name", [*STEPPING, "labeller"])
def test_no_batch_holds_one(name, tmp_path, monkeypatch):
    source, target = write_domain(tmp_path / "a", 0), write_domain(tmp_path / "b", 1, count=15)
    ours, theirs = (ImageSet(each, [*map(file_hash, each)]) for each in (source, target))
    table = ImageTable.of(ours, [each.parent.name for each in source], theirs, set_aside=0.5)
    method = randomise(SelfTaught(tiny_vit())) if name == "labeller" else toy_method(name)
    drawn, plan = set(), Batches.__getitem__

    def recorded(batches, number):
        found = plan(batches, number)
        drawn.update(images.paths[row] for images, row, *_ in found.canvases)
        return found

    monkeypatch.setattr(Batches, "__getitem__", recorded)
    toy_trainer(method, Task(table), steps=8, batch_size=8, rounds=4).run()
    aside = {path for path, marked in zip(target, table.aside, strict=True) if marked}
    assert len(aside) > 10
    assert not drawn & aside
    assert bool(drawn & set(target)) == method.uses_target


@pytest.mark.parametrize(("before", "taken"), [({}, False), ({"set_aside": 0.2}, True)])
def test_training_goes_on_only_from_a_model_that_left_them_aside_too(before, taken):
    model, earlier = (toy_classifier(toy_method("tvt"), "tvt") for _ in range(2))
    model.card.provenance.update(set_aside=0.2, parameters={})
    earlier.card.provenance.update(before)
    assert (take_over(model, earlier, ()) is None) == taken
