"""Decodes images ahead of the model, in other processes, and keeps what will be needed again.

Pixels come back through pipes, so nothing here needs shared memory, which containers lack.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, nullcontext
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from pcam.data.image_set import ImageSet
from pcam.errors import UserError

T = TypeVar("T")

_BATCHES_AHEAD = 3


class Cut(NamedTuple):
    """A box of an image, resized to a square."""

    images: ImageSet
    row: int
    box: tuple[float, ...]
    side: int

    def alone(self) -> "Cut":
        """Without the rest of its domain, to send to another process."""
        return self._replace(images=self.images.select([self.row]), row=0)


Stacks = Sequence[Sequence[Cut]]
"""A batch's images. The cuts of one stack have one side."""


class KeptCuts:
    """Decoded cuts, up to a number of bytes. The one that was used longest ago goes first."""

    def __init__(self, limit: float = 0) -> None:
        self._pixels: OrderedDict[Cut, np.ndarray] = OrderedDict()
        self._room = limit

    def find(self, cuts: Iterable[Cut]) -> dict[Cut, np.ndarray]:
        found = {cut: self._pixels[cut] for cut in cuts if cut in self._pixels}
        for cut in found:
            self._pixels.move_to_end(cut)
        return found

    def add(self, decoded: dict[Cut, np.ndarray]) -> None:
        for cut, pixels in decoded.items():
            if cut not in self._pixels:
                self._pixels[cut] = pixels
                self._room -= pixels.nbytes
        while self._room < 0:
            self._room += self._pixels.popitem(last=False)[1].nbytes


@contextmanager
def decoding_pool(workers: int) -> Iterator[Executor]:
    """Its workers start with the first image. They are forked, whatever Python's default is.

    The other ways import torch in each worker, and run the user's script again. Where forking is
    unsafe, the workers are threads.
    """
    pool: Executor = (
        ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker)
        if sys.platform == "linux"
        else ThreadPoolExecutor(workers)
    )
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def feed(
    batches: Iterable[tuple[T, Stacks]],
    kept: KeptCuts,
    workers: int,
    pinned: bool,
    pool: Executor | None = None,
) -> Iterator[tuple[T, list[Tensor]]]:
    """Gives each stack as (B, side, side, 3) of uint8, beside whatever came with its batch."""
    if workers:
        with nullcontext(pool) if pool else decoding_pool(workers) as decoders:
            yield from _feed_ahead(batches, kept, workers, pinned, decoders)
        return
    for other, stacks in batches:
        known, missing = _look_up(stacks, kept)
        tensors = _empty(stacks, pinned)
        kept.add(_fill(tensors, stacks, known, missing, _decode(missing)))
        yield other, tensors


def _feed_ahead(
    batches: Iterable[tuple[T, Stacks]],
    kept: KeptCuts,
    workers: int,
    pinned: bool,
    decoders: Executor,
) -> Iterator[tuple[T, list[Tensor]]]:
    filler = ThreadPoolExecutor(1)
    waiting: deque[tuple[T, list[Tensor], Future[dict[Cut, np.ndarray]]]] = deque()

    def oldest() -> tuple[T, list[Tensor]]:
        other, tensors, filled = waiting.popleft()
        kept.add(filled.result())
        return other, tensors

    try:
        for other, stacks in batches:
            known, missing = _look_up(stacks, kept)
            alone, share = [cut.alone() for cut in missing], 1 + len(missing) // workers
            shares = [alone[at : at + share] for at in range(0, len(alone), share)]
            decoded = chain.from_iterable(decoders.map(_decode, shares))
            tensors = _empty(stacks, pinned)
            filled = filler.submit(_fill, tensors, stacks, known, missing, decoded)
            waiting.append((other, tensors, filled))
            if len(waiting) > _BATCHES_AHEAD:
                yield oldest()
        while waiting:
            yield oldest()
    except BrokenProcessPool:
        raise UserError(
            "A process that decodes images was ended, most likely for lack of memory. Lower "
            "runtime.workers or runtime.decoded_gb."
        ) from None
    finally:
        filler.shutdown(wait=False, cancel_futures=True)


def _look_up(stacks: Stacks, kept: KeptCuts) -> tuple[dict[Cut, np.ndarray], list[Cut]]:
    cuts = dict.fromkeys(chain.from_iterable(stacks))
    known = kept.find(cuts)
    return known, [cut for cut in cuts if cut not in known]


def _decode(cuts: Sequence[Cut]) -> list[np.ndarray]:
    return [cut.images.view(cut.row, cut.box, cut.side).permute(1, 2, 0).numpy() for cut in cuts]


def _empty(stacks: Stacks, pinned: bool) -> list[Tensor]:
    shapes = [(len(cuts), cuts[0].side, cuts[0].side, 3) for cuts in stacks]
    return [torch.empty(shape, dtype=torch.uint8, pin_memory=pinned) for shape in shapes]


def _fill(
    tensors: list[Tensor],
    stacks: Stacks,
    known: dict[Cut, np.ndarray],
    missing: list[Cut],
    decoded: Iterable[np.ndarray],
) -> dict[Cut, np.ndarray]:
    """Returns what was newly decoded."""
    new = dict(zip(missing, decoded, strict=True))
    pixels = known | new
    for tensor, cuts in zip(tensors, stacks, strict=True):
        np.stack([pixels[cut] for cut in cuts], out=tensor.numpy())
    return new


def _start_worker() -> None:
    gc.freeze()  # the parent's garbage may hold tensors of a GPU, which a fork must not free
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def outlive_nobody() -> None:
        parent.join()
        os._exit(0)

    def obey_only_the_parent() -> None:
        """Slurm sends SIGTERM to a whole job. A worker's death would cost the checkpoint."""
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent.pid:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=obey_only_the_parent, daemon=True).start()
    threading.Thread(target=outlive_nobody, daemon=True).start()
