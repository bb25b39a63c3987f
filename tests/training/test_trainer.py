import math

import pytest
import torch
from torch.nn import functional as F

from pcam.data.batches import Batches, RoundData
from pcam.data.loading import Loader
from pcam.data.views import Augmentation, Preprocessing
from pcam.errors import UserError
from pcam.networks.layers import freeze
from pcam.training.optimiser import schedule
from pcam.training.settings import TrainingSettings
from pcam.training.trainer import Hooks
from tests.tiny import SIZE, STEPPING, assert_close, tiny_vit
from tests.toy import same_weights, toy_method, toy_trainer


def trained(name, task, **settings):
    trainer = toy_trainer(toy_method(name), task, **settings)
    trainer.run()
    return trainer


def source_weights(task):
    return trained("source_only", task, steps=30, batch_size=9, lr=1e-2).method.vit.state_dict()


def curve(trainer, name):
    return {point.step: point.value for point in trainer.curves.points if point.name == name}


@pytest.mark.parametrize("name", STEPPING)
def test_the_seed_alone_decides_the_weights(name, task):
    first = trained(name, task).method
    torch.manual_seed(99)
    assert same_weights(first, trained(name, task).method)
    assert not same_weights(first, trained(name, task, seed=1).method)


def test_loading_workers_change_nothing(task):
    assert same_weights(trained("pcam", task).method, trained("pcam", task, workers=1).method)


@pytest.mark.parametrize("name", STEPPING)
def test_each_method_learns_the_toy_task(name, task):
    """From a source model whose head has its classes mixed up, so that it gets all wrong."""
    method = toy_method(name).eval()
    method.vit.load_state_dict(source_weights(task))
    with torch.no_grad():
        for parameter in method.vit.head.parameters():
            parameter.copy_(parameter.roll(1, dims=0))
    trainer = toy_trainer(method, task, steps=40, batch_size=9, head_lr=0.1, rounds=4)
    before = method.predict_domain(task.target, trainer._loader).logits.argmax(dim=1)
    assert not (before == task.source_labels).any()
    trainer.run()
    assert trainer.inference.logits.argmax(dim=1).tolist() == task.source_labels.tolist()


def test_sgd_steps_match_a_loop_by_hand(task):
    method, by_hand = toy_method("source_only"), tiny_vit()
    method.vit = tiny_vit()
    settings = {"optimiser": "sgd", "lr": 0.1, "head_lr": 0.5, "weight_decay": 0.2, "clip": 0.5}
    toy_trainer(method, task, steps=3, warmup=0, augmentation={}, **settings).run()

    batches = Batches(task, RoundData(), 4, SIZE, Augmentation(), 0)
    velocity = {name: 0 for name, _ in by_hand.named_parameters()}
    for step, factor in enumerate([1, 0.75, 0.25]):
        (batch,) = Loader(Preprocessing(size=SIZE), torch.device("cpu")).load(batches, [step])
        by_hand.zero_grad()
        F.cross_entropy(by_hand(batch.source), batch.source_labels).backward()
        norm = math.sqrt(sum(p.grad.square().sum() for p in by_hand.parameters()))
        for name, parameter in by_hand.named_parameters():
            decay = 0.2 if name.endswith("weight") and "norm" not in name else 0
            gradient = parameter.grad * min(1, 0.5 / norm) + decay * parameter.data
            velocity[name] = 0.9 * velocity[name] + gradient
            parameter.data -= factor * (0.5 if name.startswith("head") else 0.1) * velocity[name]
    assert_close(method.vit.state_dict(), by_hand.state_dict())


def test_accumulation_equals_a_larger_batch(task):
    weights = []
    for batch_size, accumulation in ((6, 1), (2, 3)):
        method = toy_method("source_only")
        method.vit = tiny_vit()
        sizes = {"batch_size": batch_size, "accumulation": accumulation}
        toy_trainer(method, task, optimiser="sgd", lr=0.1, clip=None, **sizes).run()
        weights.append(method.state_dict())
    assert_close(*weights)


def test_the_schedule_rises_then_follows_a_cosine():
    factors = [schedule(step, 6, warmup=1 / 3) for step in range(6)]
    assert factors == pytest.approx([0.5, 1, 1, 0.853553, 0.5, 0.146447], abs=1e-6)
    assert schedule(3, 4, warmup=1) == 1


def test_the_schedule_can_hold_its_peak():
    factors = [schedule(step, 8, warmup=0.25, hold=0.25) for step in range(8)]
    assert factors == pytest.approx([0.5, 1, 1, 1, 1, 0.853553, 0.5, 0.146447], abs=1e-6)
    assert schedule(3, 4, warmup=0.5, hold=1) == 1


def test_epochs_count_passes_over_the_images():
    assert TrainingSettings(epochs=3, batch_size=4, accumulation=2).total_steps(18) == 7


def test_length_follows_the_data_within_bounds_unless_it_is_given():
    rule = {"by_size": {"epochs": 2, "min_steps": 10, "max_steps": 100}, "batch_size": 4}
    assert [*map(TrainingSettings(**rule).total_steps, (3, 51, 10**6))] == [10, 26, 100]
    assert TrainingSettings(**rule, steps=500).total_steps(51) == 500
    assert TrainingSettings(**rule, epochs=1).total_steps(3) == 1


def test_frozen_blocks_stay_as_they_were(task):
    method, before = toy_method("fftat"), toy_method("fftat").state_dict()
    freeze(method.vit, 2)
    toy_trainer(method, task).run()
    changed = {k for k, v in method.vit.state_dict().items() if not v.equal(before[f"vit.{k}"])}
    assert {key.rsplit(".", 1)[0].split(".")[0] for key in changed} == {"blocks", "norm", "head"}
    assert {key.split(".")[1] for key in changed if key.startswith("blocks")} == {"2"}


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_full_precision(precision, task):
    full = curve(trained("fftat", task, steps=2), "loss/total")
    reduced = curve(trained("fftat", task, steps=2, precision=precision), "loss/total")
    assert reduced != full
    assert reduced == pytest.approx(full, rel=0.1)


def test_pcam_records_its_losses_and_each_round(task):
    trainer = trained("pcam", task, rounds=3)
    terms = [curve(trainer, f"loss/{n}") for n in ("source", "target", "distillation", "focus")]
    totals = {step: sum(term[step] for term in terms) for step in range(1, 7)}
    assert curve(trainer, "loss/total") == pytest.approx(totals)
    assert list(curve(trainer, "pseudo_label_churn")) == [2, 4]
    assert curve(trainer, "pair_count")[4] == len(trainer.round_data.pairs)
    left, top, right, bottom = trainer.round_data.target_boxes.T
    area = ((right - left) * (bottom - top)).mean().item()
    assert curve(trainer, "foreground_rate/target")[4] == pytest.approx(area)


def test_the_round_that_the_judge_prefers_is_kept(task):
    scores, seen = iter([0.2, 0.9, 0.4]), []

    def judge(inference):
        seen.append(inference.logits)
        return next(scores)

    trainer = trained("fftat", task, rounds=3, keep="best", hooks=Hooks(judge=judge))
    assert trainer.kept_step == 4
    assert torch.equal(trainer.inference.logits, seen[1])
    assert torch.equal(trainer.method.predict_domain(task.target, trainer._loader).logits, seen[1])


def test_a_loss_that_is_not_finite_is_named(task):
    method = toy_method("tvt")
    method.domain_discriminator[0].bias.data.fill_(math.nan)
    with pytest.raises(UserError, match="The domain loss stopped being finite by step 1"):
        toy_trainer(method, task).run()
