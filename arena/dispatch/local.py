"""One device of this machine, held for as long as solutions are judged on it."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from arena.describe.solution import Solution
from arena.execute.process import ForkServer, importing_torch
from arena.judge.job import Job
from arena.result import Result

log = logging.getLogger("arena")

Results = Generator[Result, None, None]
Verdict = Callable[[Job, Solution], Results]


@contextmanager
def opened(job: Job, device: str | None) -> Iterator[Verdict]:
    """Gives the function that judges a solution. Its job may have other options than this one, and fewer workloads."""
    with ForkServer() as server:
        # Late, so that the server imports torch at the same time, and other commands not at all.
        with importing_torch():
            from arena.execute.device import Device
            from arena.judge.bench import Bench
            from arena.judge.verdict import verdict

        target = Device(device)
        bench = Bench(job, target, server)
        log.info("%s on %s, seed %d, %d workloads", job.problem.name, target.hardware, job.seed, len(job.workloads))
        with target.reserved():
            yield partial(verdict, bench)


def judge_here(job: Job, solutions: Iterable[Solution], device: str | None) -> Results:
    with opened(job, device) as verdict:
        for solution in solutions:
            yield from verdict(job, solution)
