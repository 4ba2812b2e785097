"""Calls that the judge times itself, from the worker's release to its reply."""

import os
import time
from contextlib import ExitStack

from arena.execute import handover
from arena.judge.trial import Trial
from arena.outcomes.errors import Fault
from arena.processes.messages import Called, Calls, Ready, Stage
from arena.processes.process import waited_seconds
from arena.tensors.dtypes import flat_bytes
from arena.tensors.inputs import seeded
from arena.timing.clocks import WARM_UP_CALLS


def perform(trial: Trial, plans: bool, calls: Calls) -> Called:
    sets, deadline = trial.oracle.sets, waited_seconds() + trial.seconds_left
    layout, times_us = handover.Layout(sets, plans), []
    kept = {name: list[bytes]() for name in sets.outputs}
    for call, (number, seed) in enumerate(zip(calls.sets, calls.seeds, strict=True)):
        with ExitStack() as closing:
            files = [_closed_by(closing, handover.new_file(layout.output_bytes))]
            stage = Stage(calls.workload, calls.seed, input_set=number, call_seed=seed)
            if not trial.on_gpu:
                inputs = seeded(trial.problem, trial.oracle.inputs(number), seed)
                files.append(_closed_by(closing, handover.new_file(layout.input_bytes)))
                handover.write_inputs(files[1], layout, inputs)
                stage = Stage(calls.workload, calls.seed, trial.known_of(inputs, plans))
            trial.workers.ask(stage, Ready, deadline - waited_seconds())
            times_us.append(_timed_call_us(trial, files, seed, deadline))
            for name, output in handover.read_outputs(files[0], layout, sets).items() if call in calls.keep else ():
                kept[name].append(bytes(flat_bytes(calls.piece.cut(output))))
    outputs = {name: b"".join(parts) for name, parts in kept.items()}
    return Called(outputs, {}, times_us[WARM_UP_CALLS:], sum(times_us) / len(times_us) / 1e6, False)


def _timed_call_us(trial: Trial, files: list[int], seed: int, deadline: float) -> float:
    worker, message = trial.workers.first, seed.to_bytes(8)
    began = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
    worker.release(message, files, deadline)
    is_sealed = trial.on_gpu or handover.seal(files[0])  # a GPU's outputs are copied after the call
    ended = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
    worker.receive(Ready, deadline, 0)
    if not is_sealed:
        raise Fault("violation", "late-output", "it could still write to its outputs when it said that it was done")
    return (ended - began) / 1e3


def _closed_by(closing: ExitStack, file: int) -> int:
    closing.callback(os.close, file)
    return file
