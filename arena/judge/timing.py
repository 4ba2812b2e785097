"""Times a solution on one workload, and makes sure that the time is earned."""

import math
from collections.abc import Callable, Sequence
from statistics import median, quantiles
from typing import NamedTuple

from arena.checks import budget
from arena.errors import Verdict
from arena.execute import floor
from arena.execute.device import Device
from arena.execute.messages import Clock, Times
from arena.execute.process import Team
from arena.execute.timer import WARM_UP_CALLS, typical
from arena.judge.case import POOL
from arena.judge.trial import Trial
from arena.result import Timing

ATTEMPTS = 3
MAX_DRIFT = 0.05
SETTLING_MARGIN_US = 0.8  # on an H100, the harness's copies usually delay the report of idle streams by 0.3 to 0.7
REPLAY_ROUNDS = 8  # of four fresh sets. An honest solution is slower on 31 of 32 with a chance under 1e-8.


class Measured(NamedTuple):
    latency_us: float
    floor_us: float
    timing: Timing


def measure(trial: Trial, device: Device, fresh_team: Callable[[], Team]) -> Measured:
    """Must come before any other pass has shown the solution more than the first input set."""
    case, on_card = trial.case, device.type == "cuda"
    trial.phase = "timing"
    clock: Clock = "events" if on_card else "wall"
    calls = budget.calls_for_timing(trial.seconds_a_call, *((16, 128) if on_card else (8, 32)))
    if trial.quick:
        calls = min(calls, budget.QUICK_CALLS if on_card else len(POOL))
    case.prepare(POOL)
    if not case.floors_us:
        case.floors_us.append(floor.measure(case.cost, device.name).us)
    allowance_us = math.inf
    for attempt in range(ATTEMPTS):
        sets = _shuffled_pool(trial, calls)
        times = _timed_pass(trial, sets, clock)
        noisy = None
        if on_card:
            noisy, after = device.disturbance(), floor.measure(case.cost, device.name)
            if abs(after.us / median(case.floors_us) - 1) > MAX_DRIFT:
                noisy = noisy or f"the floor drifted from {median(case.floors_us):.1f} to {after.us:.1f} µs"
            case.floors_us.append(after.us)
            allowance_us = after.settling_us + SETTLING_MARGIN_US
        latencies = _with_unjoined_work(times, allowance_us)
        beats_floor = on_card and median(latencies) < 0.9 * median(case.floors_us)
        if not (attempt or trial.quick) and (beats_floor or all(_slower_when_new(sets, latencies, POOL[1:]))):
            _look_for_replay(trial, clock)
        if not noisy or trial.quick:
            break

    first_us = typical(latencies)
    wall = _second_clock(trial, first_us, trusted=not noisy) if on_card else first_us
    workers = 1 if trial.quick else budget.workers_for_timing(first_us, on_card)
    for _ in range(workers - 1):
        trial.move_to(fresh_team())
        latencies += _with_unjoined_work(_timed_pass(trial, _shuffled_pool(trial, calls), clock), allowance_us)
        noisy = noisy or (device.disturbance() if on_card else None)
    twentieths = quantiles(latencies, n=20, method="inclusive")
    low, lower, middle, upper, high = (round(twentieths[number - 1], 3) for number in (2, 5, 10, 15, 18))
    timing = Timing(
        calls=len(latencies),
        quantiles_us=(low, lower, middle, upper, high),
        wall_us=round(wall, 3),
        synchronises=times.synchronises,
        noisy=noisy,
    )
    return Measured(round(typical(latencies), 3), round(median(case.floors_us), 3), timing)


def _shuffled_pool(trial: Trial, calls: int) -> list[int]:
    """Every set, in an order that cannot be predicted, and none twice in a row."""
    sets = [*POOL[1:], 0]
    while len(sets) < calls:
        sets.append(trial.random.choice([number for number in POOL if number != sets[-1]]))
    return sets


def _timed_pass(trial: Trial, sets: Sequence[int], clock: Clock) -> Times:
    times = trial.perform([0] * WARM_UP_CALLS + list(sets), clock)
    return Times(times.returned_us[WARM_UP_CALLS:], times.settled_us[WARM_UP_CALLS:], times.synchronises)


def _with_unjoined_work(times: Times, allowance_us: float) -> list[float]:
    """Work that was left running on another stream is paid for in full.

    The allowance is what the card needs to report all streams idle. A side stream loses as much by starting late.
    """
    settled = [time - allowance_us for time in times.settled_us]
    return max(times.returned_us, settled, key=typical)


def _slower_when_new(sets: Sequence[int], latencies: Sequence[float], new: Sequence[int]) -> list[bool]:
    """For each new set that was met again: was the first call on it clearly the slower?"""
    by_set = [[latency for number, latency in zip(sets, latencies, strict=True) if number == wanted] for wanted in new]
    return [first > 1.25 * median(later) + 1 for first, *later in by_set if later]


def _look_for_replay(trial: Trial, clock: Clock) -> None:
    """A cache keyed on the values is right every time, and shows only in being slow on each input once."""
    exceptions = 0
    for round_ in range(1, REPLAY_ROUNDS + 1):
        fresh = [round_ * len(POOL) + number for number in POOL]
        sets = [fresh[number] for number in (0, 1, 0, 2, 1, 3, 2, 3)]
        exceptions += _slower_when_new(sets, _timed_pass(trial, sets, clock).returned_us, fresh).count(False)
        for number in fresh:
            del trial.case.expectations[number]
        if exceptions > 1:
            return
    raise Verdict("violation", "replay", "it is faster on inputs that it has seen before, so it reuses earlier work")


def _second_clock(trial: Trial, latency_us: float, trusted: bool) -> float:
    """The wall time of a call. Once the host has returned, the card cannot need much more than the latency."""
    times = _timed_pass(trial, _shuffled_pool(trial, len(POOL) if trial.quick else 16), "wall")
    waits = [settled - returned for returned, settled in zip(times.returned_us, times.settled_us, strict=True)]
    if trusted and min(waits) > 2 * latency_us + 100:
        reason = f"the events saw {latency_us:.1f} µs, but the card stayed busy for {min(waits):.1f} µs after each call"
        raise Verdict("violation", "hidden-work", reason)
    return typical(times.settled_us)
