import math

import pytest
import torch

from pcam.data.image_set import ImageSet
from pcam.data.image_table import FOREIGN, NO_LABEL
from pcam.export import TOLERANCE, export_onnx
from pcam.methods.patch_probe import PatchProbe
from tests.tiny import assert_close, random_images, task_of, tiny_vit
from tests.toy import same_weights, toy_classifier, toy_method, toy_trainer


def fitted(task, **settings):
    trainer = toy_trainer(toy_method("patch_probe"), task, **settings)
    trainer.run()
    return trainer


def raw_features(trainer, images):
    loader = trainer._loader
    return loader.scan(lambda x: [trainer.method.object_features(x)], loader.views(images))[0]


@pytest.mark.parametrize("family", ["vit", "distilled", "registers"])
def test_the_features_are_a_weighted_mean_of_timms_own_patches(family):
    vit, images = tiny_vit(family=family, depth=12).eval(), random_images(2)
    layers = vit.forward_intermediates(
        images, indices=[3, 5, 7, 9, 11], norm=True, output_fmt="NLC", intermediates_only=True
    )
    places = [(row, column) for row in range(4) for column in range(4)]
    border = [number for number, place in enumerate(places) if {0, 3} & set(place)]
    for image, found in enumerate(PatchProbe(vit).object_features(images)):
        last, weights = layers[-1][image].detach(), []
        for patch, (row, column) in zip(last, places, strict=True):
            cosines = sorted(float(torch.cosine_similarity(patch, last[b], 0)) for b in border)
            distance = math.hypot(row / 3 - 0.5, column / 3 - 0.5)
            unlikeness = (1 - sum(cosines[-3:]) / 3) ** 2 + 1e-6
            weights.append(unlikeness * math.exp(-8 * distance**2))
        shares = torch.tensor(weights) / sum(weights)
        assert_close(found, torch.cat([shares @ layer[image] for layer in layers]))


def test_it_learns_the_toy_task_without_a_step_or_a_change_to_the_backbone(task):
    trainer = fitted(task)
    assert trainer.inference.logits.argmax(dim=1).tolist() == task.source_labels.tolist()
    assert (trainer.total, len(trainer.round_labels)) == (0, 1)
    assert same_weights(trainer.method.vit, toy_method("patch_probe").vit)
    assert same_weights(trainer.method, fitted(task, seed=1, steps=50).method)


def test_a_shift_and_scale_of_one_domains_features_change_no_answer(task, monkeypatch):
    plain, original = fitted(task).inference.logits, PatchProbe.object_features
    batches_of_source = iter(range(4))  # 18 images, five at a time

    def restyled(self, images):
        features = original(self, images)
        return features if next(batches_of_source, None) is not None else 4 * features - 7

    monkeypatch.setattr(PatchProbe, "object_features", restyled)
    torch.testing.assert_close(fitted(task).inference.logits, plain, atol=0.05, rtol=0)


def test_foreign_images_stay_out_of_the_targets_statistics(task):
    said = torch.where(torch.arange(18) >= 12, FOREIGN, NO_LABEL)
    trainer = fitted(task_of(task.source, task.source_labels, task.target, said))
    known = raw_features(trainer, task.target)[:12].numpy()
    assert_close(trainer.method.mean.numpy(), known.mean(axis=0))
    assert_close(trainer.method.spread.numpy(), known.std(axis=0))


def test_a_class_that_only_given_target_images_have_is_learnt(task):
    source = ImageSet([*task.source.paths[:12], *task.target.paths[15:]])
    given = torch.where(torch.arange(18) >= 15, 2, NO_LABEL)
    trainer = fitted(task_of(source, task.source_labels[:15], task.target, given, 3))
    assert trainer.inference.logits.argmax(dim=1).tolist() == task.source_labels.tolist()
    resumed = toy_method("patch_probe")
    assert resumed.left_out_score() is None
    resumed.load_state_dict(trainer.method.state_dict())
    assert 1 / 3 < resumed.left_out_score() <= 1


@pytest.mark.parametrize("copies", [1, 12])
def test_a_target_of_one_image_gives_finite_answers(task, copies):
    trainer = fitted(
        task_of(task.source, task.source_labels, ImageSet([task.target.paths[0]] * copies))
    )
    assert trainer.method.infer(random_images(2)).logits.isfinite().all()


def test_it_exports_to_onnx(task, tmp_path):
    model = toy_classifier(fitted(task).method, "patch_probe")
    assert export_onnx(model, tmp_path / "model.onnx") < TOLERANCE
