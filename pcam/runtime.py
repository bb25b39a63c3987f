"""Settings of the machine, which are no part of any cache key."""

import os

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from pcam.data.loading import Loader
from pcam.data.views import Preprocessing
from pcam.devices import pick_device
from pcam.settings import Settings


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
