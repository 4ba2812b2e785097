"""One device of this machine, held for as long as solutions are judged on it."""

import itertools
import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from arena.judge.job import Job
from arena.outcomes.result import Result
from arena.processes import process
from arena.processes.privileges import untraceable
from arena.processes.process import ForkServer, importing_torch
from arena.processes.sandbox import Sandbox
from arena.workspace.catalog import BUILTIN
from arena.workspace.solution import Solution

log = logging.getLogger("arena")

Results = Generator[Result, None, None]
Verdict = Callable[[Job, Solution], Results]


@contextmanager
def opened(job: Job, device: str | None, first: Solution | None = None) -> Iterator[Verdict]:
    """Gives the function that judges a solution. Its job may have other options than this one, and fewer workloads.

    The `first` solution's sandbox starts while torch loads here.
    """
    if job.sandbox:
        _sandbox(job, first).require_usable()
    with untraceable(), ExitStack() as servers:
        server = servers.enter_context(process.ForkServer(_sandbox(job, first)) if job.sandbox else ForkServer())
        # Late, so that the server imports torch at the same time, and other commands not at all.
        with importing_torch():
            from arena.judge.bench import Bench
            from arena.judge.tuning import tuned
            from arena.judge.verdict import verdict
            from arena.timing.device import Device

        target = Device(device)
        # In a sandbox of their own, timers share no folder and no process with a solution.
        apart = job.sandbox and target.type == "cuda"
        for_timers = servers.enter_context(process.ForkServer(_sandbox(job, None))) if apart else server
        bench = Bench(job, target)
        log.info("%s on %s, seed %d, %d workloads", job.problem.name, target.hardware, job.seed, len(job.workloads))

        def judge(job: Job, solution: Solution) -> Results:
            nonlocal first
            if job.sandbox and solution is not first:
                server.move_into(_sandbox(job, solution))
            if server.sandbox:
                server.sandbox.start_clock()
            first = None
            return tuned(partial(verdict, bench, server, for_timers), job, solution)

        with target.reserved():
            yield judge


def judge_here(job: Job, solutions: Iterable[Solution], device: str | None) -> Results:
    rest = iter(solutions)
    first = list(itertools.islice(rest, 1))
    with opened(job, device, *first) as verdict:
        for solution in itertools.chain(first, rest):
            yield from verdict(job, solution)


def _sandbox(job: Job, solution: Solution | None) -> Sandbox:
    """A worker makes the inputs, so it needs the reference and the files of tensors."""
    assert job.sandbox
    definitions = Path(job.problem.file).parent
    shown = [job.problem.reference.parent, *(definitions / w.tensors for w in job.workloads if w.tensors)]
    shown += [Path(solution.folder)] if solution else []
    return Sandbox(job.sandbox, shown, hidden=[Path(job.workspace), BUILTIN, *map(Path, job.private)])
