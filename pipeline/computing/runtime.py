"""Settings of the machine, which are no part of any cache key."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import distributed

from pcam.data.loading import Loader
from pcam.data.views import Preprocessing
from pcam.devices import pick_device
from pcam.settings import Settings, parse

from ..common.stage import Stage


class RuntimeSettings(Settings):
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    workers: NonNegativeInt | None = None
    """Loading processes. By default none on the CPU, whose cores the model needs."""
    processes: PositiveInt = 1
    scan_batch_size: PositiveInt = 32
    checkpoint_seconds: NonNegativeFloat = 300.0
    gradient_checkpointing: bool = False
    compile: bool = False
    flex_attention: bool = False

    def loader(self, preprocessing: Preprocessing) -> Loader:
        device, workers = pick_device(self.device), self.workers
        if workers is None:
            cores = (os.cpu_count() or 1) // self.processes
            workers = 0 if device.type == "cpu" else min(8, cores)
        return Loader(preprocessing, device, workers, self.scan_batch_size)


def runtime_of(stage: Stage) -> RuntimeSettings:
    return parse(RuntimeSettings, stage.params.get("runtime"), "runtime")


@contextmanager
def process_group(runtime: RuntimeSettings) -> Iterator[None]:
    """With several processes, start this command again under torchrun, and join its group."""
    if runtime.processes == 1:
        yield
        return
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        torchrun = [sys.executable, "-P", "-m", "torch.distributed.run"]
        torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        torchrun += [f"--nproc-per-node={runtime.processes}", "-m", "pipeline.stages"]
        os.execve(sys.executable, [*torchrun, *sys.argv[1:]], os.environ | {"PYTHONSAFEPATH": "1"})
    on_gpus = pick_device(runtime.device).type == "cuda"
    distributed.init_process_group("nccl" if on_gpus else "gloo")
    yield
    distributed.destroy_process_group()
