"""GPUs that cannot be used or are too small. Torch is made to raise what it raises for those."""

from functools import cache

import pytest
import torch

from pcam import devices
from pcam.config.presets import machine_preset
from pcam.data.loading import Loader
from pcam.data.views import Preprocessing
from pcam.encoders.frozen import encoding_precision
from pcam.errors import UserError
from pipeline.process.messages import plain_messages
from tests.toy import toy_classifier, toy_method, toy_trainer

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"
FULL = "CUDA out of memory. Tried to allocate 2.00 GiB."


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.fixture
def gpu(monkeypatch):
    """Call it with the error that computing on the GPU raises."""

    def install(error):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch, "ones", raising(error))

    for name in ("_gpu_fault", "_first_gpu_works"):  # each remembers its answer
        monkeypatch.setattr(devices, name, cache(getattr(devices, name).__wrapped__))
    return install


def test_a_gpu_without_kernels_is_passed_over_and_refused_by_name(gpu, caplog):
    gpu(RuntimeError(f"{NO_KERNEL}\nFor debugging, pass CUDA_LAUNCH_BLOCKING=1."))
    devices.log.addHandler(caplog.handler)
    try:
        assert devices.pick_device().type == "cpu"
    finally:
        devices.log.removeHandler(caplog.handler)
    assert f"({NO_KERNEL}), so the CPU is used" in caplog.text
    assert machine_preset() == "cpu"
    with pytest.raises(UserError, match=r"cannot use GPU number 0 \(CUDA error: no kernel"):
        devices.pick_device("cuda")


def test_a_rank_does_not_fall_back_alone(gpu, monkeypatch):
    gpu(RuntimeError(NO_KERNEL))
    monkeypatch.setenv("LOCAL_RANK", "0")
    with pytest.raises(UserError, match="cannot use GPU number 0"):
        devices.pick_device()


@pytest.mark.parametrize("message", [FULL, "CUDA-capable device(s) is/are busy or unavailable"])
def test_an_occupied_gpu_is_not_passed_over_like_a_broken_one(message, gpu):
    gpu(RuntimeError(message))
    with pytest.raises(UserError, match="is full or taken"):
        devices.pick_device()


@pytest.mark.parametrize(
    ("size", "advice"),
    [(8, "batch_size of 4 and an accumulation of 6"), (3, "or lower backbone.image_size")],
)
def test_a_step_that_does_not_fit_says_what_to_set(size, advice, task):
    method = toy_method("source_only")
    method.forward = raising(torch.OutOfMemoryError(FULL))
    with pytest.raises(UserError, match=f"ran out of memory.*gradient_checkpointing.*{advice}"):
        toy_trainer(method, task, batch_size=size, accumulation=3).run()


def test_a_scan_and_a_prediction_name_their_own_batch_sizes(task):
    fail = raising(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"))
    loader = Loader(Preprocessing(size=8), torch.device("cpu"), batch_size=12)
    with pytest.raises(UserError, match="scan_batch_size below 12"):
        loader.scan(fail, loader.views(task.source))
    model = toy_classifier(toy_method("source_only"), "source_only")
    model.method.infer = fail
    with pytest.raises(UserError, match="batch size below 5"):
        model.predict(task.source.paths, batch_size=5)


def test_anywhere_else_it_is_one_line_and_other_errors_stay_whole(capsys):
    with pytest.raises(SystemExit, match="2"), plain_messages():
        raise torch.OutOfMemoryError(FULL)
    assert capsys.readouterr().err.startswith("Error: The GPU ran out of memory. End other")
    with pytest.raises(RuntimeError, match="no kernel"), plain_messages():
        raise RuntimeError(NO_KERNEL)


@pytest.mark.parametrize(("has", "precision"), [(True, torch.bfloat16), (False, torch.float16)])
def test_teachers_run_in_half_precision_on_any_gpu(has, precision, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: has)
    assert encoding_precision(torch.device("cuda")) == precision
