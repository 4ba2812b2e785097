"""`arena.load`: the kernel to use in a model."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from arena import ranking, store
from arena.describe.solution import Solution, missing_module
from arena.describe.workspace import BUILTIN, Workspace
from arena.errors import UsageError
from arena.execute.loading import import_file

log = logging.getLogger("arena")


def load(
    problem: str,
    solution: str | Path | None = None,
    *,
    workspace: str | Path = ".",
    results: str | Path | None = None,
    device: str | None = None,
) -> Callable[..., Any]:
    """The `run` of the named solution, or of the best current one that passes everything on this hardware.

    It is the solution's own function, imported into this process.
    """
    space = Workspace(workspace)
    space.problem(problem)
    if solution is None:
        chosen = _best(space, problem, space.known_results(results), device)
    else:
        (chosen,) = space.solutions_for(problem, [solution])
    return import_file(Path(chosen.folder, "run.py")).run


def _best(space: Workspace, problem: str, results: set[Path], wanted: str | None) -> Solution:
    from arena.execute.device import Device

    device = Device(wanted)
    records = [r for r in store.read_all(results, problem) if r.hardware == device.hardware and not r.settings]
    entries = [entry for board in ranking.boards(space, problem, records) for entry in board.entries]
    failed = {ranking.place_of_entry(entry) for entry in entries if entry.failed}

    def runs_here(solution: Solution) -> bool:
        return device.type in solution.devices and not missing_module(solution)

    for entry in entries:
        if entry.rank and not entry.failed and (folder := space.folder_of(ranking.place_of_entry(entry))):
            (solution,) = space.solutions_for(problem, [folder])
            if runs_here(solution):
                return solution
    # Triton suits any recent card, and plain PyTorch everything.
    portable = {"triton"} if device.type == "cuda" else set()
    shipped = [
        solution
        for solution in space.solutions_for(problem)
        if Path(solution.folder).parent == BUILTIN / "solutions" and solution.name not in failed
        if runs_here(solution) and set(solution.requires) <= portable
    ]
    if not shipped:
        raise UsageError(
            f"{problem} has no ranked solution on {device.hardware}; `arena run --problem {problem}` ranks them"
        )
    solution = max(shipped, key=lambda solution: len(solution.requires))
    log.warning("%s has no current ranking on %s, so the shipped %s is used", problem, device.hardware, solution.name)
    return solution
