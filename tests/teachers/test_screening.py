"""Foreign images, absent classes and given labels, on made-up features."""

from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from pcam.data.batches import Batches, LabelledFeatures, RoundData
from pcam.data.image_table import FOREIGN, NO_LABEL
from pcam.data.views import Augmentation
from pcam.errors import UserError
from pcam.labelling.linear import EncoderFeatures
from pcam.labelling.screening import foreign_chance
from pcam.labelling.teacher_head import fit_heads
from pcam.pairing import PairingSettings, make_pairs
from pcam.steps.finishing import temperature_for, unknown_head
from tests.tiny import table_of, task_of
from tests.toy import toy_method, toy_trainer

SOURCE = torch.arange(6).repeat_interleave(15)


def features(classes, seed, noise=0.1):
    random = torch.Generator().manual_seed(seed)
    style = 0.1 * torch.randn(32, generator=random)
    spread = noise * torch.randn(len(classes), 32, generator=random)
    return F.normalize(F.one_hot(classes, 32) + style + spread)


def evidence(target, noise=0.1):
    return [EncoderFeatures(features(SOURCE, 0, noise), features(target, 1, noise), None)]


def said(count, given=None, foreign=()):
    labels = torch.full((count,), NO_LABEL)
    for row, label in (dict.fromkeys(foreign, FOREIGN) | (given or {})).items():
        labels[row] = label
    return labels


def seems_foreign(encoders, labels=None):
    table = table_of(SOURCE, len(encoders[0].target) if labels is None else labels, unknown=True)
    return table.screened(foreign_chance(encoders, table) > 0.5).target_labels == FOREIGN


@pytest.mark.parametrize("classes", [range(6), range(8), range(3), range(3, 9)])
def test_foreign_classes_are_found_and_no_others(classes):
    target = torch.tensor(classes).repeat_interleave(20)
    assert seems_foreign(evidence(target)).tolist() == (target > 5).tolist()


def test_a_small_group_of_foreign_images_is_not_hidden_by_its_neighbours():
    target = torch.cat([torch.arange(6).repeat_interleave(20), torch.full([6], 6)])
    assert seems_foreign(evidence(target, 0.15)).tolist() == (target > 5).tolist()


def test_the_users_word_overrules_the_screening():
    target = torch.arange(7).repeat_interleave(20)
    labels = said(140, given={139: 2}, foreign=[0])
    foreign = seems_foreign(evidence(target), labels)
    assert foreign.nonzero().flatten().tolist() == [0, *range(120, 139)]
    with pytest.raises(UserError, match="Every target image is unknown"):
        seems_foreign(evidence(target), said(140, foreign=range(140)))


def test_an_image_among_those_marked_as_unknown_is_foreign_too():
    labels = said(120, given={18: 0}, foreign=range(18))
    foreign = seems_foreign(evidence(torch.arange(6).repeat_interleave(20)), labels)
    assert foreign.nonzero().flatten().tolist() == [*range(18), 19]


def with_a_lookalike():
    """Images 120 to 139 are foreign, but resemble class 0 enough to pass the screening."""
    looks = torch.arange(7).repeat_interleave(20)
    (seen,) = evidence(looks)
    seen.target[120:] = F.normalize(seen.target[120:] + 1.2 * torch.eye(32)[0])
    return [seen]


def test_a_few_marks_teach_a_foreign_class_that_passes_for_a_known_one():
    seen, known = with_a_lookalike(), {0: 0, 1: 0, 20: 1}
    assert int(seems_foreign(seen).sum()) <= 2
    labels = said(140, given=known, foreign=[120, 121, 122])
    foreign = seems_foreign(seen, labels)
    assert (int(foreign[:120].sum()), int(foreign[120:].sum()) >= 16) == (0, True)


def test_one_stray_mark_does_not_take_its_class_along():
    labels = said(120, given={1: 0}, foreign=[0])
    foreign = seems_foreign(evidence(torch.arange(6).repeat_interleave(20)), labels)
    assert foreign.nonzero().flatten().tolist() == [0]


def test_absent_classes_take_no_images_from_those_that_are_there():
    target = torch.arange(2).repeat_interleave(60)
    (seen,) = evidence(target, noise=0.3)
    fusion = fit_heads([seen], table_of(SOURCE, 120))
    before, after = fusion.probabilities.argmax(dim=1), fusion.adapted(seen.target).argmax(dim=1)
    assert 3 * int((after > 1).sum()) < int((before > 1).sum())


def test_a_few_given_labels_mend_classes_that_the_source_has_the_wrong_way_round():
    looks = torch.arange(6).repeat_interleave(20)
    truth = torch.tensor([1, 0, 2, 3, 4, 5])[looks]
    (seen,), rows = evidence(looks), [0, 1, 2, 3, 20, 21, 22, 23]
    labels, given = torch.cat([SOURCE, truth[rows]]), said(120, {row: truth[row] for row in rows})
    tables = table_of(labels, 120), table_of(labels, given, 8)
    joined = seen._replace(source=torch.cat([seen.source, seen.target[rows]]))
    heads = (fit_heads([joined], each).adapted for each in tables)
    as_source, as_given = (int((h(seen.target).argmax(dim=1) != truth).sum()) for h in heads)
    assert 3 * as_given < as_source


@pytest.mark.parametrize("pairs", ["nearest", "every_target"])
@pytest.mark.parametrize("labels", ["kmeans", "propagation"])
def test_foreign_images_get_no_label_or_pair_and_move_no_other(pairs, labels):
    target = torch.arange(7).repeat_interleave(20)
    (seen,), settings = evidence(target, 0.3), PairingSettings(pairs=pairs, labels=labels)
    beliefs = (5 * seen.target[:, :6]).softmax(dim=1)
    told = table_of(SOURCE, said(140, given={0: 5}, foreign=range(120, 140)))
    found = make_pairs(seen.source, LabelledFeatures(seen.target, beliefs), told, settings)
    alone = make_pairs(
        seen.source,
        LabelledFeatures(seen.target[:120], beliefs[:120]),
        table_of(SOURCE, 120),
        settings,
    )
    assert found.pseudo_labels.tolist() == [5, *alone.pseudo_labels[1:].tolist(), *[FOREIGN] * 20]
    assert int(found.candidates[:, 1].max()) < 120


@pytest.mark.parametrize("name", ["cdtrans", "pcam", "tvt", "self_training"])
def test_no_batch_holds_a_foreign_image(name, task):
    told = task_of(task.source, task.source_labels, task.target, said(18, foreign=range(6, 18)))
    trainer = toy_trainer(toy_method(name), told)
    careless = RoundData(torch.arange(18).repeat(2, 1).T, task.source_labels)
    trainer.run(careless if name == "cdtrans" else None)
    marked = replace(trainer.round_data, pseudo_labels=torch.arange(18))
    drawn = Batches(told, marked, 24, 8, Augmentation(), 0)[0].pseudo_labels
    assert int(drawn.max()) < 6


def test_the_temperature_brings_the_mean_confidence_to_the_accuracy():
    logits = torch.tensor([[4.0, 0.0], [0.0, 4.0]])
    assert temperature_for(logits, 0.8) == pytest.approx(4 / torch.tensor(4.0).log().item(), 1e-3)
    assert (temperature_for(logits / 100, 1), temperature_for(logits, 0.1)) == (0.25, 64)


@pytest.mark.parametrize("classes", [6, 7])
def test_the_unknown_head_rejects_new_images_like_the_foreign_ones(classes):
    target = torch.arange(classes).repeat_interleave(20)
    known, seen, fresh = features(SOURCE, 0), *features(target.repeat(2), 1).chunk(2)
    head = unknown_head(known, seen, target > 5)
    assert (fresh @ torch.tensor(head.weight) + head.bias > 0).tolist() == (target > 5).tolist()
