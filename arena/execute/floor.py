"""What the device needs to read a workload's bytes, or to do its flops, by the clock that times solutions."""

import logging
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch

from arena.execute.timer import WARM_UP_CALLS, EventClock, WallClock, card, typical
from arena.protocol import Cost

log = logging.getLogger("arena")

CALLS = 21
MEMORY_BOUND_FLOPS_A_BYTE = 10  # below this, arithmetic is no limit on any card


class Floor(NamedTuple):
    us: float
    settling_us: float  # how long after an honest call's end every stream is seen to be idle


def measure(cost: Cost, device: str) -> Floor:
    data = torch.ones(max(int(cost.bytes) // 4, 1), device=device)
    floor = _time(data.sum if device == "cpu" else _reader(data), device)
    if cost.flops > MEMORY_BOUND_FLOPS_A_BYTE * cost.bytes:
        return floor._replace(us=max(floor.us, cost.flops / _flops_a_microsecond(device)))
    return floor


def _reader(data: torch.Tensor) -> Callable[[], object]:
    try:
        from arena.execute.read_kernel import reader  # Triton is slow to import, and a CPU run has no use for it

        (read := reader(data))()
    except Exception as error:  # a broken Triton must not keep other solutions from their verdicts
        log.warning("The floor is that of torch.sum, which is higher, since Triton does not work: %r", error)
        return data.sum
    return read


@cache
def _flops_a_microsecond(device: str) -> float:
    size, dtype = (1024, torch.float32) if device == "cpu" else (8192, torch.bfloat16)
    left, right = torch.randn(2, size, size, dtype=dtype, device=device, generator=torch.Generator(device))
    return 2 * size**3 / _time(lambda: left @ right.T, device).us


def _time(work: Callable[[], object], device: str) -> Floor:
    work()
    gpu = card(device)
    clock = EventClock(gpu, delay_us=500) if gpu else WallClock(None)
    for _ in range(WARM_UP_CALLS + CALLS):
        clock.measure(lambda: None, work, lambda _: None)
    returned, settled = (typical(times[WARM_UP_CALLS:]) for times in (clock.times.returned_us, clock.times.settled_us))
    return Floor(returned, settled - returned)
