"""A verdict summed up for an agent: passed or not, how fast, and what to mend."""

import difflib
import os
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from arena.boards import scoring
from arena.boards.ranking import Board
from arena.outcomes.result import Result
from arena.workspace.catalog import Workspace
from arena.workspace.problem import Problem

_MACHINES_LIMITS = "too-large"  # a skip that no solution could avoid here


class Evaluation(msgspec.Struct, kw_only=True):
    passed: bool
    score: float | None = None  # geometric mean of floor / latency
    speed_up: float | None = None  # over the best stored entry for this hardware
    best: str | None = None  # that entry's name
    failure: str = ""  # the first
    log: str = ""  # what the solution printed
    results: list[Result]

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()


def is_source(space: Workspace, solution: str | Path) -> bool:
    """A Path never is, nor a string that names something, looks like a path, or is a slip from a solution's name."""
    if isinstance(solution, Path) or solution in space.folders or os.path.exists(solution):
        return False
    is_word = re.fullmatch(r"[\w.~+-]{1,255}", solution)
    is_misspelt = is_word and difflib.get_close_matches(solution, space.folders, cutoff=0.8)
    return not (is_misspelt or re.fullmatch(r"[\w .~+/-]{0,255}(/[\w .~+/-]{0,255}|\.py)", solution))


def of_results(problem: Problem, results: Sequence[Result], boards: Sequence[Board]) -> Evaluation:
    faults = [r for r in results if r.failed] or [
        r for r in results if r.failure and r.failure.code != _MACHINES_LIMITS
    ]
    if faults or not any(result.status == "passed" for result in results):
        first = (faults or results)[0]
        log = first.failure.log if first.failure else ""
        return Evaluation(passed=False, failure=_explained(problem, first), log=log, results=list(results))
    found = Evaluation(passed=True, log="".join(dict.fromkeys(r.log for r in results)), results=list(results))
    hardware = results[0].hardware
    timed = [r for r in results if r.kind == "timed" and problem.runs_on(hardware, problem.workloads[r.workload])]
    times = {r.workload: r.latency_us for r in timed if r.latency_us}
    if not times or len(times) < len(timed):
        return found
    board = next((b for b in boards if (b.hardware, b.settings) == (hardware, problem.settings)), None)
    best = next((entry for entry in board.entries if entry.rank), None) if board else None
    own_floors = {r.workload: r.floor_us for r in timed if r.floor_us}
    found.score = scoring.score(own_floors | (board.floors_us if board and best else {}), times)
    if best:
        found.best = best.solution
        found.speed_up = scoring.speed_up({name: best.latency_us(name) or own for name, own in times.items()}, times)
    return found


def _explained(problem: Problem, result: Result) -> str:
    workload, failure = problem.workloads.get(result.workload), result.failure
    lines = [f"{result.status}: {result.reason}"]
    if workload and failure and failure.phase != "load":
        values = "" if workload.ranges else ", ".join(f"{key}={value}" for key, value in workload.values.items())
        lines.append(f"On the workload {workload.name}{f' ({values})' * bool(values)}.")
    if failure:
        lines += [failure.traceback, failure.log and f"It printed:\n{failure.log}"]
    return "\n".join(filter(None, map(str.strip, lines)))
