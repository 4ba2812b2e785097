"""Times a solution on one workload, by a clock outside its process. No timed call is on inputs that it has met."""

import re
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import NamedTuple

from torch import Tensor

from arena.checks import budget
from arena.judge import latency, passes, stopwatch
from arena.judge.certifying import Certifier
from arena.judge.oracle import POOL
from arena.judge.trial import Evidence, Pass, Performer, Trial
from arena.outcomes.errors import Fault
from arena.outcomes.result import Timing, Work
from arena.processes.messages import Clock
from arena.tensors.inputs import dtype_and_shape
from arena.timing import floor
from arena.timing.capture import SYNCHRONISES
from arena.timing.clocks import WARM_UP_CALLS, typical
from arena.timing.device import Device
from arena.timing.launch_list import Uncapturable

ATTEMPTS = 3
WALL_CALLS, PLANS = 16, 3
MOST_PLANNED_CALLS = 32  # in a pass, since each may need a launch list of its own
FROZEN_SEED = "a graph would freeze the seed that it reads on the host"


class Measured(NamedTuple):
    latency_us: float
    floor_us: float
    timing: Timing
    work: Work
    evidence: Evidence
    launched: list[str] | None  # the names of its kernels, if they are known


class _Timed(NamedTuple):
    passes: list[Pass]
    noisy: str | None


def measure(trial: Trial, first: Pass, device: Device) -> Measured:
    oracle, cost = trial.oracle, trial.oracle.cost()
    certifier, obstacle = Certifier(trial, first.called), ""
    by_stopwatch = partial(stopwatch.perform, trial, first.called.plans)
    wall = _pass(trial, len(POOL) if trial.job.quick else WALL_CALLS, "wall") if trial.on_gpu else None
    plans = trial.perform(trial.secret_sets(PLANS), "plans") if first.called.plans else None
    try:
        if trial.on_gpu:
            _check_replays(trial, first, certifier)
            timed = _time(trial, first, device, lambda timer: partial(certifier.replay, timer), budget.timers_for)
    except Uncapturable as error:
        obstacle = str(error)
        if re.search("out.of.memory", obstacle, re.IGNORECASE):  # the machine's fault, which must not cost it its rank
            raise Fault("skipped", "no-memory", "the GPU has too little free memory for a timer") from None
        if obstacle != SYNCHRONISES:  # a capture may have left the solution's own state behind that of the GPU
            trial.workers.stop()
            trial.workers.load(1)
            passes.first_calls(trial)
    if obstacle or not trial.on_gpu:
        timed = _time(trial, first, device, lambda _: by_stopwatch, lambda _: 1)

    times = [done.called.times_us for done in timed.passes]
    stall_us = latency.stall_us(times, trial.on_gpu)
    latency_us, graph_fault = latency.usual_us(times) + stall_us, obstacle or FROZEN_SEED * certifier.freezes_seed
    timing = Timing(
        clock="stopwatch" if not trial.on_gpu else "self-timed" if obstacle else "certified",
        calls=sum(map(len, times)),
        quantiles_us=latency.spread_us(times),
        stall_us=round(stall_us, 3),
        wall_us=round(typical(wall.called.times_us) if wall else latency_us, 3),
        synchronises=obstacle == SYNCHRONISES,
        noisy=timed.noisy,
        graph_safe=not graph_fault if trial.on_gpu else None,
        graph_fault=graph_fault,
        plan_us=round(median(plans.called.times_us), 1) if plans else None,
        repeated_inputs=oracle.repeats_inputs,
    )
    work = Work(
        inputs={name: dtype_and_shape(value) for name, value in oracle.sets.first.items() if isinstance(value, Tensor)},
        axes={axis: int(oracle.sets.sizes[axis]) for axis in trial.problem.axes if axis in oracle.sets.sizes},
        bytes=cost.bytes,
        flops=cost.flops,
    )
    evidence = Evidence().merged(*(done.evidence for done in timed.passes))
    launched = list(certifier.kernels) if timing.clock == "certified" else None
    return Measured(round(latency_us, 3), round(median(oracle.floors_us), 3), timing, work, evidence, launched)


def _check_replays(trial: Trial, first: Pass, certifier: Certifier) -> None:
    """A launch list gets the full test. An honest solution may fail it, as when its host code counts the calls."""
    try:
        passes.many_calls(trial, first, by=partial(certifier.replay, 0))
    except Fault as fault:
        if fault.status != "incorrect":
            raise
        hint = "A call must do all its work on torch's current stream, and keep no state on the host"
        raise Uncapturable(f"replays of its launches are wrong ({fault.reason}). {hint}") from None


def _time(
    trial: Trial, first: Pass, device: Device, performer: Callable[[int], Performer], wanted: Callable[[float], int]
) -> _Timed:
    """`performer` gives one by its number, and `wanted` says how many a latency needs."""
    oracle, quick = trial.oracle, trial.job.quick
    calls = budget.calls_for_timing(first.called.seconds_a_call + oracle.seconds_a_set, trial.on_gpu, quick)
    calls = min(calls, MOST_PLANNED_CALLS) if first.called.plans else calls

    def disturbance() -> str | None:
        return device.disturbance(own_processes=2 + len(trial.workers.timers))

    if not oracle.floors_us:
        oracle.floors_us.append(floor.measure_us(oracle.cost(), device.name))
    noisy = None
    for _ in range(1 if quick or not trial.on_gpu else ATTEMPTS):
        done = [_pass(trial, calls, "events", performer(0))]
        if trial.on_gpu:
            noisy, after_us = disturbance(), floor.measure_us(oracle.cost(), device.name)
            noisy = noisy or latency.drift(oracle.floors_us, after_us)
            oracle.floors_us.append(after_us)
        if not noisy:
            break
    if not quick and (count := wanted(typical(done[0].called.times_us))) > 1:
        trial.workers.timers.start(count)
        done += [_pass(trial, max(calls // 2, WALL_CALLS), "events", performer(number)) for number in range(1, count)]
    while len(done) < latency.PASSES_FOR_A_STALL and latency.stall_us([d.called.times_us for d in done], trial.on_gpu):
        done.append(_pass(trial, calls, "events", performer(0)))
    return _Timed(done, noisy or (disturbance() if done[1:] else None))


def _pass(trial: Trial, calls: int, clock: Clock, by: Performer | None = None) -> Pass:
    sets = [0] * WARM_UP_CALLS + ([0] * calls if trial.oracle.repeats_inputs else trial.secret_sets(calls))
    return trial.perform(sets, clock, trial.seeds(len(sets), secret=True), by=by)
