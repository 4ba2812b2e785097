"""Several cards of one machine: a judge for each, in a process of its own, which takes the next solution when free."""

import multiprocessing
import signal
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from arena.describe.solution import Solution
from arena.dispatch.local import Results, judge_here
from arena.errors import ArenaError, HarnessError, UsageError
from arena.execute.process import die_with_parent
from arena.judge.job import Job


def judge_on_cards(job: Job, solutions: Sequence[Solution], devices: Sequence[str]) -> Results:
    from arena.execute.device import Device

    cards = [device.name for device in map(Device, devices) if device.type == "cuda"]
    if len(set(cards)) < len(cards):
        raise UsageError(f"--device {','.join(devices)}: names a card twice")
    context = multiprocessing.get_context("spawn")
    taken = context.Value("i", 0)
    judges: dict[Any, BaseProcess] = {}
    try:
        for device in devices[: len(solutions)]:
            ours, theirs = context.Pipe(duplex=False)
            with theirs:
                (judge := context.Process(target=_judge, args=(job, solutions, device, taken, theirs))).start()
            judges[ours] = judge
        while judges:
            pipe: Any = wait(judges)[0]
            try:
                message = pipe.recv()
            except EOFError:
                (ended := judges.pop(pipe)).join()
                if ended.exitcode:
                    raise HarnessError(f"the judge of one device ended with code {ended.exitcode}") from None
                continue
            if isinstance(message, ArenaError):
                raise message
            yield message
    finally:
        for process in judges.values():
            process.kill()
            process.join()


def _judge(job: Job, solutions: Sequence[Solution], device: str, taken: Any, pipe: Connection) -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    try:
        for result in judge_here(job, _share_of(solutions, taken), device):
            pipe.send(result)
    except ArenaError as error:
        pipe.send(error)


def _share_of(solutions: Sequence[Solution], taken: Any) -> Iterator[Solution]:
    while True:
        with taken.get_lock():
            number, taken.value = taken.value, taken.value + 1
        if number >= len(solutions):
            return
        yield solutions[number]
