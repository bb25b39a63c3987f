"""What a model costs to run, in figures that other work on the machine hardly moves."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import thread_time

import torch

from pcam.judging.metrics import Cost
from pcam.model import Classifier

_LARGEST_BATCH = 32
_LEAST_TRIES, _MOST_TRIES, _ENOUGH_SECONDS = 2, 12, 1.0


def cost_of(model: Classifier, megabytes: float) -> Cost:
    """The time is one core's, for the fastest of a few batches. Waiting for it does not count.

    Several threads would also count the time that they spin for each other.
    """
    count = min(_LARGEST_BATCH, model.method.images_at_once(model.card.preprocessing.size))
    shape, random = (count, 3, model.input_size, model.input_size), torch.Generator().manual_seed(0)
    images, seconds = torch.randint(256, shape, generator=random, dtype=torch.uint8), list[float]()
    with threads(1):
        model.infer_quickly(images)
        while len(seconds) < (_MOST_TRIES if sum(seconds) < _ENOUGH_SECONDS else _LEAST_TRIES):
            started = thread_time()
            model.infer_quickly(images)
            seconds.append(thread_time() - started)
    return Cost(megabytes=megabytes, milliseconds=1e3 * min(seconds) / count)


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
