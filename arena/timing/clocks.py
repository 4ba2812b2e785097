"""The clocks. Each makes one call, after `prepare` has written its inputs."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from statistics import fmean, median
from time import perf_counter
from typing import TypeVar

import torch

from arena.kernels.runtime import driver

Value = TypeVar("Value")

WARM_UP_CALLS = 3  # their times are dropped
LONGEST_DELAY_US = 10_000  # it ends by itself: one that waited for the host would deadlock on .item()
CALIBRATIONS = 24
WITNESS_MARGIN_US = 0.5

# As PTX, so that the clock needs no compiler, and no cache that a solution could write to.
_WAIT_UNTIL = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry wait_until(.param .u64 deadline, .param .u64 stamp) {
  .reg .u64 until, now, place;
  .reg .pred early;
  ld.param.u64 until, [deadline];
again:
  mov.u64 now, %globaltimer;
  setp.lt.u64 early, now, until;
  @early bra again;
  ld.param.u64 place, [stamp];
  st.global.u64 [place], now;
  ret;
}
"""


def typical(times: Sequence[float]) -> float:
    """The mean of the middle half. Times come in clusters, and a median jumps between them from run to run."""
    quarter = len(times) // 4
    return fmean(sorted(times)[quarter : len(times) - quarter])


class Instruments:
    """What the clocks need of the current CUDA device."""

    def __init__(self) -> None:
        self.stream = torch.cuda.current_stream()
        self._stamp = torch.zeros(1, dtype=torch.int64, device=self.stream.device)
        self._start, self._end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    @cached_property
    def _ballast(self) -> torch.Tensor:
        l2_bytes = torch.cuda.get_device_properties(self.stream.device).L2_cache_size
        return torch.zeros(l2_bytes * 5 // 8, dtype=torch.float32, device=self.stream.device)  # 2.5 caches

    @cached_property
    def _waiting_kernel(self) -> ctypes.c_void_p:
        module = driver.handle_from("cuModuleLoadData", _WAIT_UNTIL)
        return driver.handle_from("cuModuleGetFunction", module, b"wait_until")

    @cached_property
    def witness_overhead_us(self) -> tuple[float, float]:
        """What the witness sees beyond the events around an honest call: usually, and at most."""
        readings = [self.read(self._stamp.zero_, 1000) for _ in range(WARM_UP_CALLS + CALIBRATIONS)]
        gaps = sorted(witness_us - events_us for _, events_us, witness_us, _ in readings[WARM_UP_CALLS:])
        return median(gaps), gaps[-len(gaps) // 8] + WITNESS_MARGIN_US

    def flush_l2(self) -> None:
        """By reading: a write would leave dirty lines for the timed call to pay for."""
        self._ballast.sum()

    def read(self, call: Callable[[], Value], delay_us: float) -> tuple[Value, float, float, float | None]:
        """Calls behind a delay. Gives its time by the events and by the witness, and the host's if the delay hid it.

        A kernel can rewrite the start event's timestamp, which lies in memory that the GPU can reach. The witness
        starts at a deadline that only the host remembers, and ends with a stamp made after the call's last kernel.
        """
        self._wait_until(0)
        deadline, began = int(self._stamp) + int(delay_us * 1e3), perf_counter()
        self.flush_l2()
        self._wait_until(deadline)
        self._start.record(self.stream)
        value = call()
        self._end.record(self.stream)
        self._wait_until(0)
        enqueue_us = None if self._start.query() else (perf_counter() - began) * 1e6
        witness_us = (int(self._stamp) - deadline) / 1e3
        return value, self._start.elapsed_time(self._end) * 1e3, witness_us, enqueue_us

    def _wait_until(self, nanoseconds: int) -> None:
        values = (ctypes.c_uint64 * 2)(nanoseconds, self._stamp.data_ptr())
        addresses = (ctypes.c_void_p * 2)(ctypes.addressof(values), ctypes.addressof(values) + 8)
        stream = ctypes.c_void_p(self.stream.cuda_stream)
        driver.call("cuLaunchKernel", self._waiting_kernel, *[1] * 6, 0, stream, addresses, None)


@cache
def instruments_of(device: str) -> Instruments | None:
    if device == "cpu":
        return None
    torch.cuda.set_device(device)
    return Instruments()


class NoClock:
    def measure(self, prepare: Callable[[], None], call: Callable[[], Value]) -> Value:
        prepare()
        return call()

    @property
    def times_us(self) -> list[float]:
        """Without those of the warm-up."""
        return []


class EventClock(NoClock):
    """CUDA events around a call that is queued behind a delay, so that the host's launch cost stays out."""

    def __init__(self, gpu: Instruments, delay_us: float = LONGEST_DELAY_US) -> None:
        self._gpu, self._delay_us = gpu, delay_us
        self._usual_overhead_us, self._most_overhead_us = gpu.witness_overhead_us
        self._calls: list[tuple[float, float | None]] = []  # each one's time, and the host's if the delay hid it

    def measure(self, prepare: Callable[[], None], call: Callable[[], Value]) -> Value:
        prepare()
        value, time_us, witness_us, enqueue_us = self._gpu.read(call, self._delay_us)
        if not 0 < witness_us - self._most_overhead_us <= time_us:
            time_us = max(time_us, witness_us - self._usual_overhead_us, 0.001)
        self._calls.append((time_us, enqueue_us))
        if len(self._calls) == WARM_UP_CALLS:
            self._delay_us = 2 * min(hidden or LONGEST_DELAY_US for _, hidden in self._calls) + 150
        elif enqueue_us is None:
            self._delay_us *= 1.5
        self._delay_us = min(self._delay_us, LONGEST_DELAY_US)
        return value

    @property
    def times_us(self) -> list[float]:
        """A call that the host was late for does not count, unless most were so."""
        calls = self._calls[WARM_UP_CALLS:]
        punctual = [time_us for time_us, enqueue_us in calls if enqueue_us]
        return punctual if 2 * len(punctual) >= len(calls) else [time_us for time_us, _ in calls]


class WallClock(NoClock):
    """What an eager caller waits, from an idle device to an idle device."""

    def __init__(self, gpu: Instruments | None) -> None:
        self._gpu, self._times_us = gpu, list[float]()

    def measure(self, prepare: Callable[[], None], call: Callable[[], Value]) -> Value:
        prepare()
        if self._gpu:
            self._gpu.flush_l2()
            torch.cuda.synchronize()
        began = perf_counter()
        value = call()
        if self._gpu:
            torch.cuda.synchronize()
        self._times_us.append((perf_counter() - began) * 1e6)
        return value

    @property
    def times_us(self) -> list[float]:
        return self._times_us[WARM_UP_CALLS:]


def typical_us(clock: NoClock, work: Callable[[], object], calls: int) -> float:
    """Of trusted work in this process."""
    for _ in range(WARM_UP_CALLS + calls):
        clock.measure(lambda: None, work)
    return typical(clock.times_us)
