"""Times a solution on one workload. Every timed call is on inputs that it has not met, so a cache gains nothing."""

import math
from collections.abc import Sequence
from statistics import median, quantiles
from typing import NamedTuple

from torch import Tensor

from arena.checks import budget
from arena.errors import Fault
from arena.execute import floor
from arena.execute.device import Device
from arena.execute.inputs import form
from arena.execute.messages import Clock, Times
from arena.execute.timer import WARM_UP_CALLS, typical
from arena.judge import defences, passes
from arena.judge.oracle import POOL
from arena.judge.trial import Evidence, Pass, Trial
from arena.result import Timing, Work

ATTEMPTS = 3
SETTLING_MARGIN_US = 0.8  # on an H100, the harness's copies usually delay the report of idle streams by 0.3 to 0.7
REPLAY_ROUNDS = 8  # of four fresh sets. An honest solution is slower on 31 of 32 with a chance under 1e-8.
WALL_CALLS, PLANS = 16, 3


class Measured(NamedTuple):
    latency_us: float
    floor_us: float
    timing: Timing
    work: Work
    evidence: Evidence


class _Timed(NamedTuple):
    times: Times
    warm_up_us: list[float]  # on the first input set, which it has met
    evidence: Evidence


def measure(trial: Trial, first: Pass, device: Device) -> Measured:
    oracle, quick = trial.oracle, trial.job.quick
    clock: Clock = "events" if trial.on_card else "wall"
    cost, repeated = oracle.cost(), oracle.repeats_inputs()
    calls = budget.calls_for_timing(first.called.seconds_a_call + oracle.seconds_a_set, trial.on_card, quick)

    def timed_pass(count: int, clock: Clock) -> _Timed:
        return _timed_pass(trial, [0] * count if repeated else trial.unmet_sets(count), clock)

    if not oracle.floors_us:
        oracle.floors_us.append(floor.measure(cost, device.name).us)
    noisy, allowance_us = None, math.inf
    for _ in range(1 if quick or not trial.on_card else ATTEMPTS):
        timed = timed_pass(calls, clock)
        if trial.on_card:
            disturbance, after = device.disturbance(), floor.measure(cost, device.name)
            noisy = disturbance or defences.drift(oracle.floors_us, after.us)
            oracle.floors_us.append(after.us)
            allowance_us = after.settling_us + SETTLING_MARGIN_US
        if not noisy:
            break
    latencies, evidence = defences.with_unjoined_work(timed.times, allowance_us), timed.evidence
    if not (quick or repeated) and defences.may_replay(timed.warm_up_us[1:], timed.times.returned_us):
        _refuse_replay(trial, clock)

    wall = timed_pass(len(POOL) if quick else WALL_CALLS, "wall") if trial.on_card else timed
    if trial.on_card and not noisy and (reason := defences.hidden_work(wall.times, typical(latencies))):
        raise Fault("violation", "hidden-work", reason)
    plans_us = trial.perform(trial.unmet_sets(PLANS), "plans").called.times.plans_us if first.called.plans else []

    for _ in range(0 if quick else budget.workers_for_timing(typical(latencies), trial.on_card) - 1):
        trial.workers.stop()
        trial.workers.load(trial.workload.ranks)
        passes.first_calls(trial)
        again = timed_pass(max(calls // 2, WALL_CALLS) if trial.on_card else calls, clock)
        latencies += defences.with_unjoined_work(again.times, allowance_us)
        evidence = evidence.merged(again.evidence)
        noisy = noisy or device.disturbance()

    timing = Timing(
        calls=len(latencies),
        quantiles_us=_quantiles(latencies),
        wall_us=round(typical(wall.times.settled_us), 3),
        synchronises=timed.times.synchronises,
        noisy=noisy,
        plan_us=round(median(plans_us), 1) if plans_us else None,
        repeated_inputs=repeated,
    )
    work = Work(
        inputs={name: form(value) for name, value in oracle.sets.first.items() if isinstance(value, Tensor)},
        axes={axis: int(oracle.sets.sizes[axis]) for axis in trial.problem.axes if axis in oracle.sets.sizes},
        bytes=cost.bytes,
        flops=cost.flops,
    )
    return Measured(round(typical(latencies), 3), round(median(oracle.floors_us), 3), timing, work, evidence)


def _timed_pass(trial: Trial, sets: Sequence[int], clock: Clock) -> _Timed:
    done = trial.perform([0] * WARM_UP_CALLS + list(sets), clock)
    times = done.called.times
    after_warm_up = Times(times.returned_us[WARM_UP_CALLS:], times.settled_us[WARM_UP_CALLS:], times.synchronises)
    return _Timed(after_warm_up, times.returned_us[:WARM_UP_CALLS], done.evidence)


def _refuse_replay(trial: Trial, clock: Clock) -> None:
    """A cache keyed on the values is right every time, and shows only in being slow on each input once."""
    exceptions = 0
    for _ in range(REPLAY_ROUNDS):
        fresh = trial.unmet_sets(4)
        sets = [fresh[number] for number in (0, 1, 0, 2, 1, 3, 2, 3)]
        exceptions += defences.slower_when_new(sets, _timed_pass(trial, sets, clock).times.returned_us).count(False)
        if exceptions > 1:
            return
    raise Fault("violation", "replay", "it is faster on inputs that it has seen before, so it reuses earlier work")


def _quantiles(latencies: list[float]) -> tuple[float, float, float, float, float]:
    twentieths = quantiles(latencies, n=20, method="inclusive")
    low, lower, middle, upper, high = (round(twentieths[number - 1], 3) for number in (2, 5, 10, 15, 18))
    return low, lower, middle, upper, high
