"""Methods that learn from the teachers."""

from dataclasses import replace

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional as F

from pcam.config.experiment import Experiment
from pcam.config.presets import preset_names, preset_text
from pcam.config.recipes import resolve_recipes
from pcam.config.yaml_text import parse_yaml
from pcam.data.batches import LabelledFeatures, RoundData
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader
from pcam.data.views import WHOLE, Preprocessing
from pcam.encoders.cards import describe_encoder, describe_teachers
from pcam.encoders.frozen import Encoder
from pcam.encoders.settings import TeacherSettings
from pcam.encoders.teacher_features import encode_domain
from pcam.hashing import file_hash
from pcam.labelling.refining import LabelSettings, class_labels
from pcam.labelling.teachers import LabelsInCrops, Teachers
from pcam.methods.base import whole_images
from pcam.methods.parts.target_labels import start_head
from pcam.networks.blocks import run_vit
from pcam.pairing import PairingSettings, make_pairs
from pcam.runtime import RuntimeSettings
from tests.methods import literal
from tests.tiny import SIZE, assert_close, random_images, table_of, task_of, tiny_batch, tiny_vit
from tests.toy import toy_method, toy_trainer

TAUGHT = {"with_teachers": True, "labels": "propagation"}
STUDENTS = {
    "cdtrans": {"pairing": TAUGHT | {"pairs": "every_target"}},
    "pcam": {"pairing": TAUGHT | {"pairs": "every_target"}, "focus_at_prediction": True},
    "fftat": {"start": "source", "pseudo_label_weight": 1, "pseudo_labels": TAUGHT},
    "self_training": {},
}
LOADER = Loader(Preprocessing(size=SIZE), torch.device("cpu"))
BELIEFS = torch.arange(18) % 3
"""Nothing in the toy images suggests them, so only the teacher can have given them."""


def lesson():
    features = torch.randn(2, 18, 8, generator=torch.Generator().manual_seed(0))
    source, target = F.normalize(features, dim=2)
    return source, LabelledFeatures(
        target, (4.0 * F.one_hot(BELIEFS)).softmax(dim=1), propagated=True
    )


@pytest.mark.parametrize("name", STUDENTS)
def test_every_round_trains_on_the_teachers_labels_of_what_the_student_sees(name, task):
    asked, method = [], toy_method(name, **STUDENTS[name])
    assert method.settings.wants_teachers
    trainer = toy_trainer(method, replace(task, teachers=lambda *b: asked.append(b) or lesson()))
    trainer.run()
    last = trainer.round_data
    assert last.pseudo_labels.tolist() == BELIEFS.tolist()
    assert (last.target_boxes is None) == (name != "pcam")
    assert_close(asked[-1], (last.source_boxes, last.target_boxes))


@pytest.mark.parametrize("name", STUDENTS)
@pytest.mark.parametrize("renews", [False, True])
def test_a_surer_student_changes_its_labels_only_where_it_may_renew_them(name, renews, task):
    method = toy_method(name, **STUDENTS[name] | ({"crop": False} if name == "pcam" else {})).eval()
    task, own = replace(task, teachers=lambda *_: lesson(), renews_labels=renews), (BELIEFS + 1) % 3
    lead = torch.where(torch.arange(18) < 9, 6.0, 2.0)[:, None]
    answers = whole_images(torch.eye(18), lead * F.one_hot(own))
    found = method.refresh(task, LOADER, method.prepare(task, LOADER, RoundData()), answers)
    expected = torch.cat([own[:9], BELIEFS[9:]]) if renews else BELIEFS
    assert found.pseudo_labels.tolist() == expected.tolist()


@pytest.mark.parametrize("name", STUDENTS)
def test_a_student_starts_nearer_to_its_labels_only_with_a_teacher(name, task):
    for teacher in (None, lambda *_: lesson()):
        method = toy_method(name, **STUDENTS[name]).eval()
        before = method.predict_domain(task.target, LOADER).logits
        method.prepare(replace(task, teachers=teacher), LOADER, RoundData())
        after = method.predict_domain(task.target, LOADER).logits
        assert torch.equal(before, after) == (teacher is None)
    assert F.cross_entropy(after, BELIEFS) < F.cross_entropy(before, BELIEFS)


@pytest.mark.parametrize("family", ["vit", "distilled"])
def test_the_head_start_is_a_logistic_regression_on_both_domains(family):
    vit, images, labels = tiny_vit(3, family).eval(), random_images(60), torch.arange(60) % 3
    with torch.no_grad():
        for name, parameter in vit.named_parameters():
            parameter *= not name.startswith("head")
        source, target = (whole_images(*run_vit(vit, each)) for each in images.chunk(2))
    start_head(vit, table_of(labels[:30], 30), source, target, labels[30:])
    features = torch.cat([source.features, target.features]).double()
    features /= features.norm(dim=1).mean()
    fitted = LogisticRegression(C=1 / (60 * 1e-4), tol=1e-9, max_iter=5000).fit(features, labels)
    expected = torch.from_numpy(fitted.predict_proba(features)).float()
    torch.testing.assert_close(vit(images).softmax(dim=1), expected, atol=0.02, rtol=0)


def test_pairs_are_nearest_in_the_teachers_features():
    (source, seen), labels = lesson(), torch.arange(18) // 6
    pairs = make_pairs(
        source, seen, table_of(labels, 18), PairingSettings(**TAUGHT, pairs="every_target")
    ).pairs
    source, target = (
        F.normalize(each - each.mean(dim=0), dim=1) for each in (source, seen.features)
    )
    similarity = (source @ target.T).masked_fill(labels[:, None] != BELIEFS, -2)
    assert pairs.tolist() == [[int(row), n] for n, row in enumerate(similarity.argmax(dim=0))]


def test_the_other_settings_of_labels_still_count():
    truth = torch.arange(18) // 6
    logits = F.one_hot(truth).float()
    logits[6:12, 0] = 1.2
    logits[6, 1] = 1.3
    given = LabelledFeatures(F.one_hot(truth).float(), logits.softmax(dim=1), propagated=True)

    def right(**settings):
        return int(
            (
                class_labels(given, table_of(truth, 18), LabelSettings(**TAUGHT | settings))
                == truth
            ).sum()
        )

    assert (right(), right(labels="kmeans"), right(equal_classes=True)) == (13, 18, 18)
    assert right(labels="kmeans", label_noise=1) == 0


def test_self_training_is_two_cross_entropies():
    method, batch = toy_method("self_training").eval(), tiny_batch()
    expected = {
        "source": literal.cross_entropy(method.vit(batch.source), batch.source_labels),
        "target": literal.cross_entropy(method.vit(batch.target), batch.pseudo_labels),
    }
    assert_close(method(batch, 0), expected)


def test_the_teachers_see_crops_and_encode_each_once(task, encoders, tmp_path, monkeypatch):
    monkeypatch.setenv("PCAM_CACHE_DIR", str(tmp_path))
    source, target = (
        ImageSet(d.paths, [*map(file_hash, d.paths)]) for d in (task.source, task.target)
    )
    card, runtime = describe_encoder(encoders["dinov2"]), RuntimeSettings(device="cpu")
    whole = [encode_domain(images, [card], runtime, "images")[0] for images in (source, target)]
    table = task_of(source, task.source_labels, target).table
    teachers = Teachers.of(TeacherSettings(encoders=["a"]), [card], whole[:1], whole[1:], table)
    boxes = torch.tensor([WHOLE] * 10 + [(0.25, 0.2, 0.75, 0.8)] * 8)
    pixels = torch.stack([target.view(n, box, card.size) for n, box in enumerate(boxes.tolist())])
    expected = Encoder.pretrained(card)(pixels / 255)

    counts, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda e, x: counts.append(len(x)) or forward(e, x))
    for _ in range(2):
        teaching = LabelsInCrops(teachers, teachers.label().labels, runtime)
        ours, cropped = teaching(torch.tensor([WHOLE] * 18), boxes)
        torch.testing.assert_close(
            (ours, cropped.features), (whole[0], expected), atol=0.02, rtol=0
        )
        assert_close(teaching(None, None)[1].features, whole[1])
    assert not torch.allclose(whole[1], expected, atol=0.02)
    assert sum(counts) == 8


@pytest.mark.parametrize("labelled", [False, True])
def test_patches_follow_the_crops_and_need_a_given_class(
    labelled, task, encoders, tmp_path, monkeypatch
):
    monkeypatch.setenv("PCAM_CACHE_DIR", str(tmp_path))
    source, target = (
        ImageSet(d.paths, [*map(file_hash, d.paths)]) for d in (task.source, task.target)
    )
    cards = describe_teachers([encoders["dinov2"]], encoders["deep"])
    runtime, boxes = RuntimeSettings(device="cpu"), torch.tensor([(0.25, 0.2, 0.75, 0.8)] * 18)
    table = task_of(source, task.source_labels, target, given=3 * labelled).table

    def teachers(within):
        of_source = encode_domain(source, cards, runtime, "images")
        of_target = encode_domain(target, cards, runtime, "images", within)
        return Teachers.of(TeacherSettings(encoders=["a"]), cards, of_source, of_target, table)

    whole = teachers(None)
    labels = whole.label().labels
    assert whole.cards == cards[: 1 + labelled]
    assert whole.side_by_side()[1].shape == (18, 16)
    in_crops = LabelsInCrops(whole, labels, runtime).within(None, boxes)[1]
    assert_close(in_crops, teachers(boxes).label(labels.foreign_chance).labels)


@pytest.mark.parametrize("preset", preset_names())
def test_only_the_presets_for_users_images_have_teachers_and_they_can_be_removed(preset):
    values = {
        k: v for k, v in parse_yaml(preset_text(preset)).items() if k in Experiment.model_fields
    }
    for changes, expected in (({}, preset in ("cpu", "gpu")), ({"teachers": None}, False)):
        recipes = resolve_recipes(Experiment(**values | changes), [*STUDENTS, "tvt"])
        taught = {name for name, recipe in recipes.items() if recipe.teachers}
        assert taught == ({"pcam", "fftat", "self_training"} if expected else set())
