"""The device and the processes that a stage computes on."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from torch import cuda, distributed

from pcam.cores import usable_cores
from pcam.devices import pick_device
from pcam.runtime import RuntimeSettings
from pcam.settings import parse

from ...process.lifetime import SECONDS_TO_END
from ...store.stage import Stage


def runtime_of(stage: Stage, needs_gpu: bool = True) -> RuntimeSettings:
    """On a cluster, a stage that needs no GPU is shown none, whatever the settings name."""
    runtime = parse(RuntimeSettings, stage.params.get("runtime"), "runtime")
    return (
        runtime
        if needs_gpu or cuda.is_available()
        else runtime.model_copy(update={"device": "cpu"})
    )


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
        os.execve(sys.executable, [*torchrun, *sys.argv[1:]], _for_torchrun(runtime.processes))
    on_gpus = pick_device(runtime.device).type == "cuda"
    distributed.init_process_group("nccl" if on_gpus else "gloo")
    yield
    distributed.destroy_process_group()


def _for_torchrun(processes: int) -> dict[str, str]:
    """By itself it would give each process one thread, and kill it 30 seconds after SIGTERM."""
    usual = {
        "OMP_NUM_THREADS": str(max(1, usable_cores() // processes)),
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(SECONDS_TO_END),
    }
    return {**usual, **os.environ, "PYTHONSAFEPATH": "1"}
