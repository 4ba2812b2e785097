"""One device, held for as long as solutions are judged on it."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from arena import store
from arena.describe.solution import Solution
from arena.execute.process import ForkServer, importing_torch
from arena.judge.job import Depth, Job
from arena.ranking import place_of
from arena.result import Result

if TYPE_CHECKING:
    from arena.judge.run import Runner

log = logging.getLogger("arena")

Report = Callable[[Result], None]


class Task(NamedTuple):
    job: Job
    depth: Depth
    results: Path | None  # where to store them
    done: Sequence[Result] = ()  # current results, which need not be made again


@contextmanager
def opened(job: Job, device: str | None) -> Iterator["Runner"]:
    with ForkServer() as server:
        # Late, so that the server imports torch at the same time, and other commands not at all.
        with importing_torch():
            from arena.execute.device import Device
            from arena.judge.run import Runner

        target = Device(device)
        runner = Runner(job, target, server)
        log.info("%s on %s, seed %d, %d workloads", job.problem.name, target.hardware, job.seed, len(job.workloads))
        with target.reserved():
            yield runner


class Station:
    def __init__(self, task: Task, runner: "Runner") -> None:
        self.task, self.runner, hardware = task, runner, runner.device.hardware
        self.file = store.RunFile(task.results, hardware, task.job.problem.name) if task.results else None
        self.done = {(place_of(result), result.workload): result for result in task.done if result.hardware == hardware}

    def judge(self, solution: Solution, report: Report) -> None:
        pending = []
        for workload in self.task.job.workloads:
            if known := self.done.get((solution.path or solution.name, workload.name)):
                report(known)
            else:
                pending.append(workload)
        with closing(self.runner.results(solution, self.task.depth, pending)) as results:
            for result in results:
                if self.file:
                    self.file.add(result)
                report(result)


def judge_here(task: Task, solutions: Sequence[Solution], device: str | None, report: Report) -> None:
    with opened(task.job, device) as runner:
        station = Station(task, runner)
        for solution in solutions:
            station.judge(solution, report)
