"""Walking the DAG: skip what is cached, start all that is ready, go on past a failure."""

from collections.abc import Callable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from pcam.errors import UserError

from .jobs import Job

if TYPE_CHECKING:
    from .clone import Clone

Start = Callable[[Job, Callable[[str | None], None]], None]
"""Begins a job, and later calls back from any thread with None or with why it failed."""


@dataclass
class Outcome:
    cached: list[str] = field(default_factory=list)
    ran: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    blocked: list[str] = field(default_factory=list)


def schedule(
    clone: "Clone", targets: list[str], start: Start, attempts: int, log: Callable[[str], Any]
) -> Outcome:
    dag, outcome = clone.dag(targets), Outcome()
    order = TopologicalSorter(dag)
    order.prepare()
    ended: SimpleQueue[tuple[Job, str | None]] = SimpleQueue()
    running: dict[str, int] = {}

    def attempt(job: Job) -> None:
        running[job.name] = running.get(job.name, 0) + 1
        log(f"Starting {job.title}{' on a worker' if job.needs_gpu else ''}.")
        try:
            clone.send_inputs(job.name) if job.needs_gpu else clone.clear(job.name)
            start(job, lambda problem: ended.put((job, problem)))
        except UserError as error:
            ended.put((job, str(error)))

    while (ready := order.get_ready()) or running:
        for job in map(clone.job, ready):
            if clone.restore(job.name):
                outcome.cached.append(job.name)
                order.done(job.name)
            else:
                attempt(job)
        if ready:
            continue
        job, problem = ended.get()
        problem = problem or _collect(clone, job)
        if problem and running[job.name] < attempts:
            log(f"Attempt {running[job.name]} of {attempts} at {job.title} failed. {problem}")
            attempt(job)
            continue
        del running[job.name]
        if problem:
            outcome.failed[job.title] = problem
        else:
            log(f"Finished {job.title}.")
            outcome.ran.append(job.name)
            order.done(job.name)
    settled = {*outcome.cached, *outcome.ran}
    outcome.blocked = [name for name, needs in dag.items() if not needs <= settled]
    return outcome


def _collect(clone: "Clone", job: Job) -> str | None:
    if not job.needs_gpu:
        clone.commit(job.name)
    elif not clone.restore(job.name, from_remote=True):
        return "Its worker finished, but the result did not arrive. Check the shared storage."
    return None
