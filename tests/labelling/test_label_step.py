"""The labellers form their opinions apart, and give one record and a course for the students."""

from types import SimpleNamespace

import pytest
import torch

import pcam
from pcam.config.yaml_text import parse_yaml
from pcam.encoders.backbone import BackboneSettings, load_backbone
from pcam.labelling.pseudo_labels import Labelling, PseudoLabels
from pcam.runtime import RuntimeSettings
from pcam.steps import view_size
from pcam.steps.course import Course, LabellerSettings, LearningSettings
from pcam.steps.extract import DomainFeatures, SourceModelFeatures, TaskFeatures
from pcam.steps.label import Learning, label
from pcam.training.settings import TrainingSettings
from tests.teachers.tiny_encoders import learning_changes
from tests.tiny import assert_close, table_of
from tests.toy import COLOURS, hashed_table, write_domain

SEEN = DomainFeatures(torch.eye(2), torch.tensor([[0.9, 0.1], [0.4, 0.6]]), torch.eye(2))
TASK = TaskFeatures(table_of(torch.arange(2), 2), SourceModelFeatures(SEEN, SEEN), None)
TRUTH = torch.arange(18) // 6
LABELLER = {"steps": 120, "batch_size": 8, "lr": 3e-3, "rounds": 5, "augmentation": {"erase": 0.5}}


def test_alone_the_source_model_gives_the_labels():
    fused, own, course = found = label(TASK)
    assert [*own] == ["source_model"]
    assert_close(fused.labels.probabilities, SEEN.probabilities)
    assert not fused.labels.foreign.any()
    assert course.labeller is None and found.judged_by is None


@pytest.fixture
def beside_wrong_teachers(tmp_path, encoders):
    """They give every image the next class."""
    table = hashed_table(tmp_path)
    backbone = load_backbone(BackboneSettings(name=encoders["dinov2"], image_size=16))

    def labelled(sure, steadiness):
        chances = torch.full((18, 3), (1 - sure) / 2).scatter(1, (TRUTH[:, None] + 1) % 3, sure)
        theirs = Labelling(PseudoLabels(chances, chances, *torch.zeros(3, 18)), {}, steadiness)
        seen = DomainFeatures(chances, chances, chances)
        teachers = SimpleNamespace(label=lambda: theirs)
        settings, runtime = LearningSettings(labeller=LABELLER), RuntimeSettings(device="cpu")
        learning = Learning(settings, backbone, 0, runtime, lambda job: job.run("labeller"))
        return label(TaskFeatures(table, SourceModelFeatures(seen, seen), teachers), learning)

    return labelled


def test_sure_teachers_spare_the_training(beside_wrong_teachers):
    fused, own, course = beside_wrong_teachers(0.96, 0.3)
    assert [*own] == ["source_model", "teachers"]
    assert fused.labels is own["teachers"] and course == Course()


def test_unsteady_teachers_cannot_spoil_the_trained_labeller(beside_wrong_teachers):
    found = beside_wrong_teachers(0.9, 0.3)
    assert found.course.trained_leads
    assert found.judged_by.labels.tolist() == TRUTH.tolist()


def test_it_hears_nothing_of_the_teachers_and_steady_ones_keep_the_verdict(beside_wrong_teachers):
    first, second = beside_wrong_teachers(0.9, 0.95), beside_wrong_teachers(0.4, 0.1)
    assert torch.equal(first.own["trained"].probabilities, second.own["trained"].probabilities)
    assert not first.course.trained_leads and first.judged_by is first.own["teachers"]
    assert first.course == Course(unfamiliar=True) and not first.fused.weights


@pytest.mark.parametrize("method", ["pcam", "fftat", "self_training"])
def test_a_student_goes_on_from_it_with_every_layer_and_at_its_size(method, tmp_path, encoders):
    write_domain(tmp_path / "a", 0)
    target = write_domain(tmp_path / "b", 1, brighter=20)
    parts = (each.partition("=") for each in learning_changes(encoders))
    settings = {key: parse_yaml(value) for key, _, value in parts}
    model = pcam.adapt(tmp_path / "a", tmp_path / "b", method, preset="cpu", settings=settings)
    model.save(tmp_path / "model")
    training = model.card.provenance["parameters"]["training"]
    assert (training["frozen_blocks"], training["steps"], training["lr"]) == (0, 4, 3e-3)
    assert model.card.preprocessing.size == 12
    # Neither the source model's one step nor its own four could have taught it this.
    answers = [each.label for each in pcam.load(tmp_path / "model").predict(target)]
    assert answers == [COLOURS[each] for each in TRUTH]


def test_a_student_that_starts_afresh_keeps_its_own_training(tmp_path, encoders):
    write_domain(tmp_path / "a", 0)
    write_domain(tmp_path / "b", 1, brighter=20)
    parts = (each.partition("=") for each in learning_changes(encoders))
    settings = {key: parse_yaml(value) for key, _, value in parts}
    settings["method.pcam.start"] = "pretrained"
    model = pcam.adapt(tmp_path / "a", tmp_path / "b", "pcam", preset="cpu", settings=settings)
    assert model.card.provenance["parameters"]["training"]["frozen_blocks"] == 1
    assert model.card.preprocessing.size == 16


@pytest.mark.parametrize(("leads", "erase", "flip"), [(False, 0, True), (True, 0.5, False)])
def test_students_take_its_strong_views_only_where_it_leads(leads, erase, flip):
    course = Course(labeller=LabellerSettings(**LABELLER) if leads else None)
    found = course.of_student(TrainingSettings(steps=4, augmentation={"flip": True})).augmentation
    assert (found.erase, found.flip) == (erase, flip)


@pytest.mark.parametrize(
    ("size", "scores", "closer"),
    [(16, [0.6, 0.5], True), (16, [0.505, 0.5], False), (24, [0.6, 0.5], False)],
)
def test_a_closer_view_needs_a_gain_and_the_pixels(
    size, scores, closer, tmp_path, encoders, monkeypatch
):
    """The images are 24 pixels wide."""
    found = iter(scores)
    monkeypatch.setattr(view_size, "explained", lambda *_: next(found))
    backbone = load_backbone(BackboneSettings(name=encoders["dinov2"], image_size=size))
    table, runtime = hashed_table(tmp_path), RuntimeSettings(device="cpu")
    assert view_size.needs_closer_view(table, backbone, 1.5, runtime) == closer
