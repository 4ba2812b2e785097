"""`arena compare`: has a change made anything slower, or wrong?"""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, geometric_mean, stdev
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from arena import ranking, store
from arena.describe.solution import Solution
from arena.dispatch.local import Verdict
from arena.judge.job import Job
from arena.result import Result

FEWEST_ROUNDS, MOST_ROUNDS = 5, 20

Outcome = Literal["faster", "slower", "same", "unclear", "broken", "fixed", "failing", "unmatched"]


class Change(Struct, kw_only=True):
    problem: str
    hardware: str
    solution: str
    workload: str
    verdict: Outcome
    reason: str = ""
    old_us: float | None = None
    new_us: float | None = None
    change: float | None = None  # new / old - 1
    interval: tuple[float, float] | None = None

    def fails(self, limit: float) -> bool:
        return self.verdict == "broken" or (self.verdict == "slower" and (self.change or 0) > limit)


def of_solutions(verdict: Verdict, job: Job, old: Solution, new: Solution) -> list[Change]:
    """A full verdict on each, then more timings in turns, each in a fresh worker, until the change is clear."""
    pairs: dict[str, tuple[list[Result], list[Result]]] = {w.name: ([], []) for w in job.workloads}
    workloads = job.workloads
    for round_ in range(MOST_ROUNDS):
        for side in (1, 0) if round_ % 2 else (0, 1):
            for result in verdict(replace(job, workloads=workloads, timed=True, quick=round_ > 0), (old, new)[side]):
                family = result.workload.rpartition("/")[0]
                pairs[result.workload if result.workload in pairs else family][side].append(result)
        workloads = [w for w in workloads if all(side and side[-1].latency_us for side in pairs[w.name])]
        if round_ + 1 >= FEWEST_ROUNDS:
            workloads = [w for w in workloads if _change(*pairs[w.name]).verdict == "unclear"]
    return [_change(olds, news) for olds, news in pairs.values()]


def of_folders(old: Path, new: Path, problem: str, workloads: Sequence[str]) -> list[Change]:
    """Solutions match by name too, unless each folder holds only one."""
    sides = [
        [r for r in store.read(folder, problem) if r.workload in workloads or not workloads] for folder in (old, new)
    ]
    single = all(len({result.solution for result in side}) == 1 for side in sides)
    olds, news = (
        ranking.grouped(side, lambda r: (ranking.board_key(r), "" if single else r.solution, r.workload))
        for side in sides
    )
    return [
        _change(*([ranking.standing(side[key])] if key in side else [] for side in (olds, news))) for key in olds | news
    ]


def _change(olds: list[Result], news: list[Result]) -> Change:
    last = (news or olds)[-1]
    found = Change(
        problem=last.problem, hardware=last.hardware, solution=last.solution, workload=last.workload, verdict="same"
    )
    old_failed, new_failed = (any(result.failed for result in side) for side in (olds, news))
    absent = [(name, side) for name, side in (("OLD", olds), ("NEW", news)) if not side or side[0].status == "skipped"]
    if new_failed:
        found.verdict, found.reason = "failing" if old_failed else "broken", f"{last.status}: {last.reason}"
    elif absent:
        name, side = absent[0]
        found.verdict, found.reason = "unmatched", f"{name} skipped it: {side[0].reason}" if side else f"not in {name}"
    elif old_failed:
        found.verdict = "fixed"
    elif times := [
        (a.latency_us, b.latency_us) for a, b in zip(olds, news, strict=False) if a.latency_us and b.latency_us
    ]:
        logs = [math.log(new / old) for old, new in times]
        if len(logs) >= FEWEST_ROUNDS:
            from scipy.special import stdtrit  # slow to import

            spread = float(stdtrit(len(logs) - 1, 0.975)) * stdev(logs) / math.sqrt(len(logs))
        else:
            spread = math.hypot(ranking.noise(olds[0]), ranking.noise(news[0]))
        low, found.change, high = (math.expm1(fmean(logs) + step) for step in (-spread, 0, spread))
        found.old_us, found.new_us = (geometric_mean(side) for side in zip(*times, strict=True))
        found.interval, least = (low, high), ranking.least_noise(last.hardware)
        if low > least or high < -least:
            found.verdict = "slower" if low > 0 else "faster"
        elif max(high, -low) > 3 * least:
            found.verdict = "unclear"
    return found
