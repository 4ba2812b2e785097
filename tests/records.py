"""Stored results that match the files of a workspace, without running anything."""

import itertools

from arena.boards import store
from arena.outcomes.result import METHOD, Failure, Result, Timing
from arena.workspace import staleness
from arena.workspace.catalog import Workspace

_clock = itertools.count()


def make(solution, workload="large", latency=20.0, status="passed", problem="toy", root=".", **fields):
    space = Workspace(root)
    described = space.problem(problem, fields.get("settings"))
    chosen = described.workloads[workload]
    found = {"hardware": "Card", "seed": 1, "run": "one", "created": f"2026-01-01T00:00:00.{next(_clock):06}+00:00"}
    if status != "passed":
        found |= {"reason": "it went wrong", "failure": Failure(phase="check", code="mismatch")}
    elif chosen.kind == "timed":
        timing = Timing(
            clock="certified", calls=128, quantiles_us=(latency,) * 5, wall_us=latency + 9, synchronises=False
        )
        found |= {"latency_us": latency, "floor_us": 10.0, "timing": timing}
    reference = f"reference:{problem}.py"
    files = staleness.of_sources(space.folders[solution]) | {
        reference: staleness.of_file(reference, described.reference)
    }
    found |= {"method": METHOD, "files": files, "solution_digest": staleness.of_files(files)}
    found["workload_digest"] = staleness.of_workloads(described, [chosen])[workload]
    names = {"problem": problem, "solution": solution, "workload": workload}
    return Result(**names, status=status, kind=chosen.kind, **found | fields)


def save(results, *records):
    file = store.RunFile(results, records[0].hardware, records[0].problem)
    for record in records:
        file.add(record)
    return file.path


def save_pass(results, solution, latency, **fields):
    return save(results, make(solution, "large", latency, **fields), make(solution, "small", **fields))


def read(results, problem):
    return store.read(Workspace("."), problem, results)
