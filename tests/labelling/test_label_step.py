"""Any number of labellers give one record."""

import torch

from pcam.labelling.pseudo_labels import Labelling, PseudoLabels
from pcam.steps.extract import DomainFeatures, SourceModelFeatures, TaskFeatures
from pcam.steps.label import LABELLERS, label
from tests.tiny import assert_close, table_of

SEEN = DomainFeatures(torch.eye(2), torch.tensor([[0.9, 0.1], [0.4, 0.6]]), torch.eye(2))
TASK = TaskFeatures(table_of(torch.arange(2), 2), SourceModelFeatures(SEEN, SEEN), None)


def believing(first, foreign):
    chances, rest = torch.tensor([[first, 1 - first]] * 2), torch.full((3, 2), foreign)
    return lambda task: Labelling(PseudoLabels(chances, chances, *rest), {"bias": chances[0]})


def test_alone_the_source_model_gives_the_labels():
    fused, own = label(TASK)
    assert [*own] == ["source_model"]
    assert_close(fused.labels.probabilities, SEEN.probabilities)
    assert not fused.labels.foreign.any()


def test_other_labellers_are_fused_in_its_place(monkeypatch):
    monkeypatch.setitem(LABELLERS, "one", believing(0.1, 0.9))
    monkeypatch.setitem(LABELLERS, "two", believing(0.5, 0.3))
    fused, own = label(TASK)
    assert [*own] == ["source_model", "one", "two"]
    assert_close(fused.labels.probabilities, torch.tensor([[0.3, 0.7]] * 2))
    assert_close(fused.labels.foreign_chance, torch.tensor([0.6, 0.6]))
    assert [*fused.weights] == ["one.bias", "two.bias"]
