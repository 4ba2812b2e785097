"""`arena compare`: has a change made anything slower, or wrong?"""

import math
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import fmean, geometric_mean, stdev
from typing import Literal, Unpack

from msgspec import Struct
from msgspec.structs import replace

from arena.boards import ranking, scoring, store
from arena.boards.freshness import Freshness, same_files
from arena.dispatch.local import Verdict, opened
from arena.judge.job import Job, Options, plan
from arena.outcomes.errors import UsageError
from arena.outcomes.result import Result, Settings
from arena.workspace.catalog import Workspace
from arena.workspace.functions import Candidate, as_paths
from arena.workspace.solution import Solution

FEWEST_ROUNDS, MOST_ROUNDS = 5, 20
_ABSENT = "not in NEW"

Outcome = Literal[
    "faster", "slower", "same", "unclear", "untimed", "broken", "dropped", "fixed", "failing", "unmatched"
]


class Change(Struct, kw_only=True):
    problem: str
    hardware: str
    solution: str
    workload: str
    settings: Settings = {}
    verdict: Outcome
    reason: str = ""
    old_us: float | None = None
    new_us: float | None = None
    change: float | None = None  # new / old - 1
    interval: tuple[float, float] | None = None

    def fails(self, limit: float) -> bool:
        return self.verdict in ("broken", "dropped") or (self.verdict == "slower" and (self.change or 0) > limit)


class Comparison(Struct, kw_only=True):
    passed: bool
    changes: list[Change]
    failures: list[Change]  # those of the changes that close the gate


def compare(
    old: Candidate,
    new: Candidate,
    *,
    problem: str | None = None,
    fail_slower: float = 0.03,
    workspace: str | Path = ".",
    device: str | None = None,
    **options: Unpack[Options],
) -> Comparison:
    """Two solutions of one problem; or two results folders, on one problem or on all."""
    if not 0 <= fail_slower < math.inf:
        raise UsageError(f"fail_slower is a share such as 0.03, not {fail_slower}")
    if callable(old) or callable(new):
        with tempfile.TemporaryDirectory(prefix="kernel-arena-") as folder:
            old, new = as_paths([old, new], Path(folder))
            return compare(
                old, new, problem=problem, fail_slower=fail_slower, workspace=workspace, device=device, **options
            )
    space, sides = Workspace(workspace), (old, new)
    stored = [side not in space.folders and Path(side).is_dir() and not Path(side, "run.py").exists() for side in sides]
    if all(stored):
        names = store.problems_in(Path(old)) | store.problems_in(Path(new))
        if problem and problem not in names:
            space.problem(problem)
        globs = options.get("workloads", ())
        wanted = [problem] if problem else sorted(names)
        changes = [change for name in wanted for change in _of_folders(space, Path(old), Path(new), name, globs)]
    elif any(stored) or not problem:
        raise UsageError(f"{old} and {new}: expected two results folders, or two solutions of one --problem")
    else:
        job = plan(space, problem, **options)
        solutions = [space.solutions_for(problem, [side])[0] for side in sides]
        with opened(job, device) as verdict:
            changes = of_solutions(verdict, job, *solutions)
    if all(change.verdict == "unmatched" or change.reason == _ABSENT for change in changes):
        reasons = "".join(f"; {change.workload}: {change.reason}" for change in changes[:3])
        raise UsageError(f"{old} and {new} have no result in common{reasons}")
    failures = [change for change in changes if change.fails(fail_slower)]
    return Comparison(passed=not failures, changes=changes, failures=failures)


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


def _of_folders(space: Workspace, old: Path, new: Path, problem: str, globs: Sequence[str]) -> list[Change]:
    """Solutions match by name too, unless each folder holds only one."""
    damage: list[str] = []
    stored = [store.read(space, problem, folder, on_damage=damage.append) for folder in (old, new)]
    if damage:  # it harms only this problem, but must not open the gate: the lost record may be a failure
        return [Change(problem=problem, hardware="", solution="", workload="", verdict="broken", reason=damage[0])]
    stored = [[record for record in side if not record.off_board] for side in stored]
    sides = [[r for r in side if not globs or any(_matches(r.workload, glob) for glob in globs)] for side in stored]
    single = all(len({result.solution for result in side}) == 1 for side in sides)
    olds, news = (
        ranking.grouped(side, lambda r: (ranking.board_key(r), "" if single else r.solution, r.workload))
        for side in sides
    )
    return [
        _change(
            [ranking.standing(olds[key])] if key in olds else [],
            [_of_new_code(space, news[key], olds.get(key, []))] if key in news else [],
        )
        for key in olds | news
    ]


def _matches(workload: str, glob: str) -> bool:
    return workload == glob or fnmatchcase(workload, glob)


def _of_new_code(space: Workspace, history: list[Result], old: list[Result]) -> Result:
    """A clock may be wrong. So no copy of an old record counts, and only today's files show that a fault is mended."""
    copies = [replace(record, run="") for record in old]
    own = [record for record in history if replace(record, run="") not in copies] or [ranking.standing(history)]
    with suppress(UsageError):
        freshness = Freshness(space, space.problem(own[0].problem, own[0].settings), own)
        own = [record for record in own if not freshness.changes(record)] or own
    newest = ranking.standing(own)
    other_code = [record for record in own if not same_files(record, newest)]
    doubts = [record for record in own if record.failed] or [r for r in other_code if r.status == "skipped"]
    return (doubts or [newest])[-1]


def _change(olds: list[Result], news: list[Result]) -> Change:
    last = (news or olds)[-1]
    found = Change(
        problem=last.problem, hardware=last.hardware, solution=last.solution, workload=last.workload, verdict="same"
    )
    found.settings = last.settings
    old_failed, new_failed = (any(result.failed for result in side) for side in (olds, news))
    absent = [(name, side) for name, side in (("OLD", olds), ("NEW", news)) if not side or side[-1].status == "skipped"]
    if new_failed:
        failed = next(result for result in news if result.failed)
        found.verdict, found.reason = "failing" if old_failed else "broken", f"{failed.status}: {failed.reason}"
    elif absent:
        name, side = absent[0]
        found.verdict = "dropped" if name == "NEW" and not old_failed else "unmatched"
        found.reason = f"{name} skipped it: {side[-1].reason}" if side else f"not in {name}"
    elif old_failed:
        found.verdict = "fixed"
    elif olds[0].latency_us and not news[0].latency_us:
        found.verdict, found.reason = "dropped", "NEW was not timed"
    elif times := [
        (a.latency_us, b.latency_us) for a, b in zip(olds, news, strict=False) if a.latency_us and b.latency_us
    ]:
        logs = [math.log(new / old) for old, new in times]
        if len(logs) >= FEWEST_ROUNDS:
            from scipy.special import stdtrit  # slow to import

            spread = float(stdtrit(len(logs) - 1, 0.975)) * stdev(logs) / math.sqrt(len(logs))
        else:
            spread = math.hypot(scoring.noise(olds[0]), scoring.noise(news[0]))
        low, found.change, high = (math.expm1(fmean(logs) + step) for step in (-spread, 0, spread))
        found.old_us, found.new_us = (geometric_mean(side) for side in zip(*times, strict=True))
        found.interval, least = (low, high), scoring.least_noise(last.hardware)
        if low > least or high < -least:
            found.verdict = "slower" if low > 0 else "faster"
        elif max(high, -low) > 3 * least:
            found.verdict = "unclear"
    else:
        found.verdict, found.reason = "untimed", "OLD was not timed" if last.latency_us else "neither was timed"
    return found
