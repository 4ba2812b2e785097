"""The two clocks, and two untimed ways to call. Each makes one call, after `prepare` has written its inputs."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from statistics import fmean
from time import perf_counter
from typing import Any, TypeVar

import torch

from arena.execute.messages import Times
from arena.kernels.runtime.driver import libcuda

Value = TypeVar("Value")

WARM_UP_CALLS = 3  # their times are dropped
LONGEST_DELAY_US = 10_000  # it ends by itself: one that waited for the host would deadlock on .item()
SYNCHRONISING_DELAY_US = 1_000
CYCLES_A_MICROSECOND = 2_000
_ACCESS_POLICY_WINDOW = 1  # CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW


def typical(times: Sequence[float]) -> float:
    """The mean of the middle half. Times come in clusters, and a median jumps between them from run to run."""
    quarter = len(times) // 4
    return fmean(sorted(times)[quarter : len(times) - quarter])


class Card:
    """What both clocks need of the current CUDA device."""

    def __init__(self) -> None:
        self.stream = torch.cuda.current_stream()
        l2_bytes = torch.cuda.get_device_properties(self.stream.device).L2_cache_size
        self.ballast = torch.zeros(l2_bytes * 5 // 8, dtype=torch.float32, device=self.stream.device)  # 2.5 caches
        self.start, self.end, self.settled = (torch.cuda.Event(enable_timing=True) for _ in range(3))
        self.settled.record(self.stream)  # torch creates an event at its first use
        self.driver = libcuda()
        self.context = ctypes.c_void_p()
        self._call("cuCtxGetCurrent", ctypes.byref(self.context))

    def release_l2(self) -> None:
        """Undoes a persisting access window, which a flush would not evict."""
        no_window = ctypes.create_string_buffer(64)
        # Cards before Ampere have no such window, and answer with an error.
        self.driver.cuStreamSetAttribute(ctypes.c_void_p(self.stream.cuda_stream), _ACCESS_POLICY_WINDOW, no_window)
        self.driver.cuCtxResetPersistingL2Cache()

    def flush_l2(self) -> None:
        """By reading: a write would leave dirty lines for the timed call to pay for."""
        self.ballast.sum()

    def record_start(self) -> None:
        """No stream can get ahead of this event."""
        self.start.record(self.stream)
        self._call("cuCtxWaitEvent", self.context, ctypes.c_void_p(self.start.cuda_event))

    def record_end(self) -> None:
        """One event for the caller's stream, and one that waits for every stream."""
        self.end.record(self.stream)
        self._call("cuCtxRecordEvent", self.context, ctypes.c_void_p(self.settled.cuda_event))

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self.driver, function)(*arguments):
            raise RuntimeError(f"{function} failed with CUDA error {status}")


@cache
def card(device: str) -> Card | None:
    if device == "cpu":
        return None
    torch.cuda.set_device(device)
    return Card()


class EventClock:
    """CUDA events around a call that is queued behind a delay, so that the host's launch cost stays out."""

    def __init__(self, card: Card, delay_us: float = LONGEST_DELAY_US) -> None:
        self.card, self.delay_us, self.times = card, delay_us, Times()
        self.enqueues_us: list[float] = []  # of the warm-up calls that the delay covered

    def measure(
        self, prepare: Callable[[], None], call: Callable[[], Value], snapshot: Callable[[Value], None]
    ) -> None:
        card = self.card
        card.release_l2()
        began = perf_counter()
        torch.cuda._sleep(int(self.delay_us * CYCLES_A_MICROSECOND))
        prepare()
        card.flush_l2()
        card.record_start()
        value = call()
        card.record_end()
        covered, enqueue_us = not card.start.query(), (perf_counter() - began) * 1e6
        snapshot(value)
        torch.cuda.synchronize()
        self.times.returned_us.append(card.start.elapsed_time(card.end) * 1e3)
        self.times.settled_us.append(card.start.elapsed_time(card.settled) * 1e3)
        self._adapt(covered, enqueue_us)

    def _adapt(self, covered: bool, enqueue_us: float) -> None:
        calls = len(self.times.returned_us)
        if calls <= WARM_UP_CALLS and covered:
            self.enqueues_us.append(enqueue_us)
        if calls == WARM_UP_CALLS:
            self.times.synchronises = not self.enqueues_us
            self.delay_us = 2 * min(self.enqueues_us) + 100 if self.enqueues_us else SYNCHRONISING_DELAY_US
        elif not covered and not self.times.synchronises:
            self.delay_us *= 1.5
        self.delay_us = min(self.delay_us, LONGEST_DELAY_US)


class WallClock:
    """What an eager caller waits, from an idle device to an idle device."""

    def __init__(self, card: Card | None) -> None:
        self.card, self.times = card, Times()

    def measure(
        self, prepare: Callable[[], None], call: Callable[[], Value], snapshot: Callable[[Value], None]
    ) -> None:
        prepare()
        if self.card:
            self.card.flush_l2()
            torch.cuda.synchronize()
        began = perf_counter()
        value = call()
        returned = perf_counter()
        if self.card:
            torch.cuda.synchronize()
        settled = perf_counter()
        snapshot(value)
        self.times.returned_us.append((returned - began) * 1e6)
        self.times.settled_us.append((settled - began) * 1e6)


class GraphReplay:
    """Captures a call in a CUDA graph, and replays that until the solution makes another plan."""

    def __init__(self, card: Card) -> None:
        self.card, self.times = card, Times()
        self.run: object = None
        self.captured: list[Any] = []

    def follow(self, run: object) -> None:
        if run is not self.run:
            self.run, self.graph, self.captured = run, torch.cuda.CUDAGraph(), []

    def measure(
        self, prepare: Callable[[], None], call: Callable[[], Value], snapshot: Callable[[Value], None]
    ) -> None:
        if not self.captured:
            prepare()
            call()  # it may compile for a seed that lives on the device
            with torch.cuda.graph(self.graph):
                self.captured.append(call())
        prepare()
        self.graph.replay()
        snapshot(self.captured[0])


class NoClock:
    def __init__(self) -> None:
        self.times = Times()

    def measure(
        self, prepare: Callable[[], None], call: Callable[[], Value], snapshot: Callable[[Value], None]
    ) -> None:
        prepare()
        snapshot(call())
