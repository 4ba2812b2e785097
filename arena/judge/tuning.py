"""A solution that declares parameters gets a verdict with each combination, and keeps the fastest for each workload."""

import itertools
import logging
from collections.abc import Callable, Generator, Iterable

from msgspec.structs import replace

from arena.judge.job import Job
from arena.outcomes.result import Result, Settings
from arena.workspace.solution import Solution

log = logging.getLogger("arena")


def tuned(
    verdict: Callable[[Job, Solution], Iterable[Result]], job: Job, solution: Solution
) -> Generator[Result, None, None]:
    """A combination that fails anywhere is never chosen, since a model may call it at any size."""
    combinations = [
        dict(zip(solution.parameters, row, strict=True)) for row in itertools.product(*solution.parameters.values())
    ]
    done = {result.workload for result in job.done if result.source == solution.source}
    if len(combinations) == 1 or done >= {workload.name for workload in job.workloads}:
        yield from verdict(job, replace(solution, chosen=combinations[0]))
        return
    trials, failures = list[list[Result]](), list[list[Result]]()
    for chosen in combinations:
        results = list(verdict(replace(job, done=[]), replace(solution, chosen=chosen)))
        failure = next((result for result in results if result.failed), None)
        outcome = f"left out, {failure.status} on {failure.workload}: {failure.reason}" if failure else "passed"
        log.log(logging.WARNING if failure else logging.INFO, "%s with %s: %s", solution.name, shown(chosen), outcome)
        (failures if failure else trials).append(results)
    if not trials:
        yield from failures[0]
        return
    winners = [min(results, key=_preference) for results in zip(*trials, strict=True)]
    # The least of many times is too low, so a winner is timed once more.
    retimed: dict[str, Result] = {}
    for chosen in combinations:
        won = {result.workload for result in winners if result.latency_us and result.parameters == chosen}
        if workloads := [workload for workload in job.workloads if workload.name in won]:
            again = verdict(replace(job, workloads=workloads, done=[]), replace(solution, chosen=chosen))
            retimed |= {result.workload: result for result in again}
    yield from (retimed.get(result.workload, result) for result in winners)


def shown(parameters: Settings) -> str:
    return ", ".join(f"{name}={value}" for name, value in parameters.items())


def _preference(result: Result) -> tuple[bool, bool, float]:
    return result.status != "passed", result.is_self_timed, result.latency_us or 0
