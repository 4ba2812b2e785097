"""Several cards of one machine: a process pool with one judge for each. Every judge stores its own results."""

import multiprocessing
import signal
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import ExitStack
from multiprocessing.queues import SimpleQueue

from arena.describe.solution import Solution
from arena.dispatch.station import Report, Station, Task, opened
from arena.errors import UsageError
from arena.execute.process import die_with_parent
from arena.result import Result


class _Judge:
    """The state of one process of the pool."""

    task: Task
    device: str
    station: Station | None = None
    held = ExitStack()  # until the process ends


def judge_on_cards(task: Task, solutions: Sequence[Solution], devices: Sequence[str], report: Report) -> None:
    from arena.execute.device import Device

    cards = [device.name for device in map(Device, devices) if device.type == "cuda"]
    if len(set(cards)) < len(cards):
        raise UsageError(f"--device {','.join(devices)}: names a card twice")
    context = multiprocessing.get_context("spawn")
    free = context.SimpleQueue()
    for device in devices:
        free.put(device)
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(len(devices), context, _take_device, (task, free)) as pool:
        try:
            for future in as_completed([pool.submit(_judge, solution) for solution in solutions]):
                for result in future.result():
                    report(result)
        except BaseException:
            for process in set(multiprocessing.active_children()) - others:
                process.kill()
            raise


def _take_device(task: Task, free: "SimpleQueue[str]") -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    _Judge.task, _Judge.device = task, free.get()


def _judge(solution: Solution) -> list[Result]:
    if _Judge.station is None:
        _Judge.station = Station(_Judge.task, _Judge.held.enter_context(opened(_Judge.task.job, _Judge.device)))
    found: list[Result] = []
    _Judge.station.judge(solution, found.append)
    return found
