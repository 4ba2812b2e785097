"""A verdict: one solution on each workload of a job. docs/architecture.md follows one through the code."""

from collections.abc import Generator
from functools import partial

from msgspec.structs import replace

from arena.judge import authorship, families, offline, passes, timing
from arena.judge.bench import Bench, obstacle
from arena.judge.job import Job
from arena.judge.outcome import Outcome, result_of
from arena.judge.timers import Timers
from arena.judge.trial import Evidence, Trial, phase
from arena.judge.workers import Workers
from arena.outcomes.errors import Fault
from arena.outcomes.result import Result
from arena.processes.process import ForkServer
from arena.workspace.problem import Workload
from arena.workspace.solution import Solution

_NO_ROOM = ("too-large", "no-memory")


def check_and_time(bench: Bench, workers: Workers, workload: Workload, seed: int) -> Outcome:
    """One workload, from loading the solution to its last check. The first thing that is wrong raises a Fault."""
    job = workers.job
    with phase("load", job.timeout):
        if fault := obstacle(job.problem, workload, bench.device):
            raise fault
        if job.timed and workload.is_timed and bench.device.type == "cuda":
            workers.timers.start(1)
        workers.load(workload.ranks)
    with bench.oracle(workload, seed) as oracle, phase("check", job.timeout):
        trial = Trial(job, workers, oracle)
        first = passes.first_calls(trial)
        whole = passes.every_piece(trial)
        measured = None
        if job.timed and workload.is_timed and not first.called.interpreted:
            with phase("timing", job.timeout):
                measured = timing.measure(trial, first, bench.device)
        evidence = first.evidence.merged(
            whole,
            measured.evidence if measured else Evidence(),
            Evidence() if measured and job.quick else passes.many_calls(trial, first),
            passes.hard_inputs(trial),
            passes.guarded_call(trial, first),
            passes.part_of_the_batch(trial, first),
        )
        launched = measured.launched if measured else None
        kernels = authorship.kernels(workers, launched, evidence.interpreted) if workload.is_timed else None
        return Outcome(evidence=evidence, measured=measured, kernels=kernels, log=workers.take_log())


def verdict(
    bench: Bench, server: ForkServer, for_timers: ForkServer, job: Job, solution: Solution
) -> Generator[Result, None, None]:
    """A result for each of the job's workloads, as it comes."""
    here = solution.source, bench.device.hardware
    done = {result.workload: result for result in job.done if (result.source, result.hardware) == here}
    yield from (done[workload.name] for workload in job.workloads if workload.name in done)
    workloads = [workload for workload in job.workloads if workload.name not in done]
    if job.quick:
        workloads.sort(key=lambda workload: (bool(workload.ranges), job.problem.input_bytes(workload)))
    workers = Workers(server, job, solution, bench.device.name, Timers(for_timers, job, bench.device.name))
    try:
        settled = _settled_beforehand(bench, workers, workloads) if workloads else None
        for workload in workloads:
            if settled:
                outcome = settled
            elif workload.ranges:
                outcome = families.judge(bench, workers, workload, partial(_outcome, bench, workers))
            else:
                outcome = _outcome(bench, workers, workload, job.seed)
            outcome = settled or replace(outcome, files=workers.take_files())
            if outcome.fault and outcome.fault.phase == "load" and outcome.fault.code not in _NO_ROOM:
                settled = replace(outcome, drawn=None)  # a failed load stands for all later workloads
            yield (result := result_of(bench, job, solution, workload, outcome))
            if job.quick and result.failed:
                return
    finally:
        workers.stop()
        workers.timers.stop()


def _attempt(bench: Bench, workers: Workers, workload: Workload, seed: int) -> Outcome:
    try:
        return check_and_time(bench, workers, workload, seed)
    except Fault as caught:
        fault = caught.with_traceback(None)  # which would keep the inputs alive
        earlier = [name for name, its_seed in workers.history if its_seed == seed and name != workload.name]
        # A failure may have left the process or its CUDA context broken, and other ranks waiting.
        if fault.code not in ("too-large", "not-implemented") or workload.ranks > 1:
            workers.stop()
        fault.log = workers.take_log()
        if fault.phase == "timing":
            workers.timers.stop()
        if fault.code == "interpreter":
            fault = offline.blame_for_interpreter_error(workers, workload, fault)
        return Outcome(fault=fault, earlier=earlier)
    finally:
        workers.take_log()


def _outcome(bench: Bench, workers: Workers, workload: Workload, seed: int) -> Outcome:
    """A failure is tried again in a fresh worker, only to learn whether its command needs the earlier workloads."""
    outcome = _attempt(bench, workers, workload, seed)
    worth_knowing = outcome.fault and outcome.earlier and outcome.fault.status not in ("skipped", "timeout")
    if worth_knowing and _attempt(bench, workers, workload, seed).fault:
        return replace(outcome, earlier=[])
    return outcome


def _settled_beforehand(bench: Bench, workers: Workers, workloads: list[Workload]) -> Outcome | None:
    """What settles every workload before the solution is run."""
    devices, fault = workers.solution.devices, None
    if workers.solution.fault:
        return Outcome(fault=Fault("error", "bad-folder", workers.solution.fault))
    if bench.device.type == "cpu":
        fault = offline.compile_fault(workers, workloads[: 1 if workers.job.quick else None])
    if not fault and bench.device.type not in devices:
        fault = Fault("skipped", "other-device", f"it needs {' or '.join(devices) or 'a device'}")
    return Outcome(fault=fault, files=workers.take_files()) if fault else None
