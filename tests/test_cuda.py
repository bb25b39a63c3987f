"""The GPU path. `pytest tests/test_cuda.py` needs neither DVC, Prefect, MLflow nor FAISS."""

from dataclasses import replace

import pytest
import torch

import pcam
from pcam.data.batches import Batches, RoundData
from pcam.data.loading import Loader
from pcam.data.views import Augmentation, Preprocessing
from pcam.devices import working_on
from pcam.encoders.neighbours import find_neighbours
from pcam.methods.fftat import FFTAT, FFTATSettings
from pcam.training.checkpoints import Checkpoints
from pcam.training.optimiser import Optimiser
from pcam.training.settings import TrainingSettings
from pcam.training.trainer import Hooks, Trainer
from tests.tiny import SIZE, STEPPING, TRAINED, gradients, randomise, tiny_batch, tiny_vit
from tests.toy import toy_classifier, toy_method, write_domain

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

CUDA = torch.device("cuda")


def cuda_batch():
    batch = tiny_batch()
    return batch._make(part.to(CUDA) for part in batch)


@pytest.mark.parametrize("name", STEPPING)
def test_losses_are_the_cpus(name):
    method = toy_method(name).eval()
    expected = method(tiny_batch(), 0.5)
    found = method.to(CUDA)(cuda_batch(), 0.5)
    torch.testing.assert_close(found, expected, check_device=False, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("name", STEPPING)
def test_a_step_never_waits_for_the_gpu(name):
    method, batch, progress = toy_method(name).to(CUDA), cuda_batch(), torch.ones((), device=CUDA)
    optimiser = Optimiser(method, TrainingSettings(steps=2), CUDA)
    before = method.vit.head.weight.clone()
    try:
        for mode in ("default", "error"):  # the first step creates the moments
            torch.cuda.set_sync_debug_mode(mode)
            with optimiser.autocast():
                losses = method(batch, progress)
            optimiser.backward(sum(losses.values()))
            optimiser.step(1.0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(method.vit.head.weight, before)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", ["pcam", "fftat"])
def test_training_in_mixed_precision(name, compiled, task):
    method = toy_method(name)
    method.vit.set_grad_checkpointing(True)
    settings = TrainingSettings(steps=40, batch_size=6, lr=5e-3, rounds=2)
    loader = Loader(Preprocessing(size=SIZE), CUDA, workers=2)
    Trainer(method, task, settings, loader, hooks=Hooks(compile=compiled)).run()
    predicted = method.predict_domain(task.source, loader).logits.argmax(dim=1)
    assert (predicted == task.source_labels).float().mean() > 0.6


def test_flex_attention_has_the_explicit_gradients():
    found = []
    for flex in (False, True):
        settings = FFTATSettings(discriminator_dropout=0)
        method = randomise(FFTAT(tiny_vit(embed_dim=64), settings)).to(CUDA)
        method.flex_attention = flex
        method.graph = torch.linspace(0.5, 1, 17 * 17, device=CUDA).reshape(17, 17)
        found.append(gradients(sum(method(cuda_batch(), 0.5).values()), method))
    torch.testing.assert_close(*found, rtol=1e-2, atol=1e-3)


def test_neighbours_are_the_cpus():
    source, target = torch.randn(2, 300, 16, generator=torch.Generator().manual_seed(0))
    with working_on(CUDA):
        found = find_neighbours(source, target, block=64)
    assert torch.equal(found.pairs(), find_neighbours(source, target).pairs())


def test_batches_are_the_cpus_and_never_wait_for_the_gpu(task):
    strong = Augmentation(zoom=(0.8, 1.5), stretch=1.3, rotate=20, flip=True, colour=0.3)
    batches = Batches(task, RoundData(pseudo_labels=task.source_labels), 4, SIZE, strong, 0)
    loader = Loader(Preprocessing(size=SIZE), torch.device("cpu"))
    try:
        torch.cuda.set_sync_debug_mode("error")
        found = [*replace(loader, device=CUDA, workers=2).load(batches, range(9))]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    expected = [*loader.load(batches, range(9))]
    torch.testing.assert_close(found, expected, check_device=False, rtol=0, atol=1e-4)


def cuda_trainer(method, task, hooks=None, **settings):
    settings = TrainingSettings(steps=40, batch_size=6, lr=5e-3, rounds=2, **settings)
    return Trainer(method, task, settings, Loader(Preprocessing(size=SIZE), CUDA), hooks=hooks)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("fftat", {}),
        ("pcam", {"locate_by": "prototypes", "crop_below": 1, "focus_at_prediction": True}),
    ],
)
def test_the_kept_predictions_are_the_saved_models(name, settings, precision, task, tmp_path):
    trainer = cuda_trainer(toy_method(name, **settings), task, precision=precision)
    trainer.run()
    toy_classifier(trainer.method, name).save(tmp_path / "model")
    predictions = pcam.load(tmp_path / "model").predict(task.target.paths)
    expected = torch.tensor([[*each.probabilities.values()] for each in predictions])
    torch.testing.assert_close(trainer.inference.probabilities, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", ["pcam", "fftat"])
def test_a_resumed_run_ends_as_an_unbroken_one(name, task, tmp_path):
    def crash(point):
        if point.step == 30:
            raise KeyboardInterrupt

    whole = cuda_trainer(toy_method(name), task)
    whole.run()
    checkpoints = Checkpoints(tmp_path, 0)
    with pytest.raises(KeyboardInterrupt):
        cuda_trainer(toy_method(name), task, Hooks(checkpoints, crash)).run()
    assert checkpoints.load()["position"][0] == 29
    resumed = cuda_trainer(toy_method(name), task, Hooks(checkpoints))
    resumed.run()
    torch.testing.assert_close(resumed.method.state_dict(), whole.method.state_dict())


@pytest.mark.parametrize("name", TRAINED)
def test_adapt_runs_from_folders_to_a_model(name, tmp_path):
    paths = write_domain(tmp_path / "source", 0)
    write_domain(tmp_path / "target", 1, brighter=40)
    settings = {"pretrain.steps": 60, "adapt.steps": 10, "method.linear_probe.training.steps": 10}
    model = pcam.adapt(
        tmp_path / "source", tmp_path / "target", name, preset="digits", settings=settings
    )
    labels = [each.label for each in model.predict(paths)]
    assert set(labels) <= {path.parent.name for path in paths}
    assert model.mean.device.type == "cpu"
