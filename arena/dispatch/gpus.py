"""Several GPUs of one machine: a judge for each, in a process of its own, which takes the next solution when free."""

from collections.abc import Iterator, Sequence
from typing import Any

from arena.dispatch.child import SPAWN, in_children
from arena.dispatch.local import Results, judge_here
from arena.judge.job import Job
from arena.outcomes.errors import UsageError
from arena.workspace.solution import Solution


def judge_on_gpus(job: Job, solutions: Sequence[Solution], devices: Sequence[str]) -> Results:
    from arena.timing.device import Device

    gpus = [device.name for device in map(Device, devices) if device.type == "cuda"]
    if len(set(gpus)) < len(gpus):
        raise UsageError(f"--device {','.join(devices)}: names a GPU twice")
    taken = SPAWN.Value("i", 0)
    yield from in_children(_judge_share, [(job, solutions, device, taken) for device in devices[: len(solutions)]])


def _judge_share(job: Job, solutions: Sequence[Solution], device: str, taken: Any) -> Results:
    return judge_here(job, _untaken(solutions, taken), device)


def _untaken(solutions: Sequence[Solution], taken: Any) -> Iterator[Solution]:
    while True:
        with taken.get_lock():
            number, taken.value = taken.value, taken.value + 1
        if number >= len(solutions):
            return
        yield solutions[number]
