"""A family of drawn workloads: the draws that a solution has failed before, then fresh ones while the budget lasts."""

import itertools
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from arena.checks import budget
from arena.judge.bench import Bench
from arena.judge.job import Job
from arena.judge.outcome import Outcome
from arena.judge.trial import Evidence
from arena.judge.workers import Workers
from arena.outcomes.result import DrawnWorkload
from arena.workspace import drawing
from arena.workspace.problem import Workload

Draw = tuple[Workload, int]  # with its seed


def judge(bench: Bench, workers: Workers, family: Workload, judge_one: Callable[[Workload, int], Outcome]) -> Outcome:
    job, hardware = workers.job, bench.device.hardware
    stored = _failed_before(job, workers.solution.source, family, hardware)
    passed, evidence, left_out, log, began = 0, Evidence(), Outcome(), "", time.monotonic()
    for tried, (workload, seed) in enumerate(itertools.chain(stored, _fresh(job, family, hardware)), 1 - len(stored)):
        outcome = judge_one(workload, seed)
        if outcome.fault is None:
            passed, evidence = passed + 1, evidence.merged(outcome.evidence._replace(sample=None))
            log = log or outcome.log
        elif outcome.fault.code == "too-large":
            left_out = outcome
        else:
            return replace(outcome, drawn=DrawnWorkload(seed, workload.number or 0, drawing.shown(workload)))
        if tried <= 0:
            began = time.monotonic()
            continue
        progress = budget.Drawing(tried, passed, time.monotonic() - began, evidence.interpreted)
        if budget.has_drawn_enough(progress, hardware != "cpu", job.quick, job.effort):
            break
    return Outcome(evidence=evidence, drawn_workloads=passed, log=log) if passed else left_out


def _fresh(job: Job, family: Workload, hardware: str) -> Iterator[Draw]:
    start, stop = (0, None) if family.only is None else (family.only, family.only + 1)
    for workload in itertools.islice(drawing.draws(job.problem, family, job.seed, hardware), start, stop):
        yield workload, job.seed


def _failed_before(job: Job, source: str, family: Workload, hardware: str) -> list[Draw]:
    """The newest first. A CPU has smaller draws than a GPU, so each repeats its own."""
    wanted = source, family.name, job.problem.settings, hardware == "cpu"
    own = [r for r in reversed(job.failed) if (r.source, r.workload, r.settings, r.hardware == "cpu") == wanted]
    drawn = [r.failure.drawn for r in own if r.failure and r.failure.drawn and family.only is None]
    newest = list(dict.fromkeys((draw.seed, draw.number) for draw in drawn))[: budget.MOST_STORED_DRAWS]
    return [(drawing.draw(job.problem, family, seed, hardware, number), seed) for seed, number in newest]
