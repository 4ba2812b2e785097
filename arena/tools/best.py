"""`arena.load`: the kernel to use in a model."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from arena import ranking, store
from arena.describe.solution import Solution, entry_file, missing_module
from arena.describe.workspace import BUILTIN, Workspace
from arena.errors import Fault, UsageError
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

    It is the solution's own function, imported into this process. One with a `make_run` plans again when it must.
    """
    space = Workspace(workspace)
    described = space.problem(problem)
    if solution is None:
        chosen = _best(space, problem, space.known_results(results), device)
    else:
        (chosen,) = space.solutions_for(problem, [solution])
    from arena.execute.planning import entry_point

    try:
        return entry_point(described, import_file(entry_file(chosen.folder)))
    except Fault as fault:
        raise UsageError(f"{chosen.folder}: {fault.reason}") from None


def _best(space: Workspace, problem: str, results: set[Path], wanted: str | None) -> Solution:
    from arena.execute.device import Device

    device = Device(wanted)
    records = [record for record in store.read_all(results, problem) if record.hardware == device.hardware]
    boards = ranking.boards(space, problem, records)
    entries = [entry for board in boards if not board.settings for entry in board.entries]
    # A model keeps a result while it asks for the next, and calls at other sizes than the board's.
    unfit = {entry.source for entry in entries if entry.failed}
    for entry in (entry for board in boards for entry in board.entries):
        if entry.reuses_output or any(r.failed for name, r in entry.results.items() if name not in entry.stale):
            unfit.add(entry.source)

    def runs_here(solution: Solution) -> bool:
        return device.type in solution.devices and not missing_module(solution)

    for entry in entries:
        if entry.rank and entry.source not in unfit and (folder := space.folder_of(entry.source)):
            (solution,) = space.solutions_for(problem, [folder])
            if runs_here(solution):
                return solution
    # Triton suits any recent card, and plain PyTorch everything.
    portable = {"triton"} if device.type == "cuda" else set()
    shipped = [
        solution
        for solution in space.solutions_for(problem)
        if Path(solution.folder).parent == BUILTIN / "solutions" and solution.name not in unfit
        if runs_here(solution) and set(solution.requires) <= portable and not solution.fault
    ]
    if not shipped:
        raise UsageError(
            f"{problem} has no ranked solution on {device.hardware}; `arena run --problem {problem}` ranks them"
        )
    solution = max(shipped, key=lambda solution: len(solution.requires))
    log.warning("%s has no current ranking on %s, so the shipped %s is used", problem, device.hardware, solution.name)
    return solution
