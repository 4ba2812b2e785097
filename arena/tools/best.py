"""`arena.load`: the kernel to use in a model."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from arena.boards import ranking, store
from arena.describe.solution import Solution, entry_file, missing_module
from arena.describe.workspace import BUILTIN, Workspace
from arena.errors import Fault, UsageError, warn_once
from arena.execute.loading import import_file, import_solution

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

    Code that the caller has no reason to trust is taken only by name: an upload to a server, an entry that has passed
    only in the sandbox, and one with a time far below the floor.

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
        return entry_point(described, import_solution(import_file(described.reference), entry_file(chosen.folder)))
    except Fault as fault:
        raise UsageError(f"{chosen.folder}: {fault.reason}") from None


def _best(space: Workspace, problem: str, results: set[Path], wanted: str | None) -> Solution:
    from arena.execute.device import Device

    device = Device(wanted)
    records = [record for record in store.read(space, problem, *results) if record.hardware == device.hardware]
    boards = ranking.boards(space, problem, records)
    entries = [entry for board in boards if not board.settings for entry in board.entries]
    # A model keeps a result while it asks for the next, and calls at other sizes than the board's.
    unfit = {entry.source for entry in entries if entry.failed or entry.fails_anywhere}
    unfit |= {entry.source for board in boards for entry in board.entries if entry.reuses_output}
    untrusted = {entry.source for entry in entries if entry.is_upload or entry.sandbox_only}
    untrusted |= {entry.source for board in boards for entry in board.entries if entry.below_floor}

    def usable(place: str) -> Solution | None:
        if place in unfit | untrusted or not (folder := space.folder_of(place)):
            return None
        try:
            (solution,) = space.solutions_for(problem, [folder])
        except UsageError as error:
            warn_once(str(error))
            return None
        return solution if device.type in solution.devices and not missing_module(solution) else None

    ranked = [entry.source for entry in entries if entry.rank]
    for place in ranked:
        if solution := usable(place):
            return solution
    withheld = [place for place in ranked if place in untrusted]
    note = f". {withheld[0]} is ranked, but is loaded only by name; read its source first" if withheld else ""
    # Triton suits any recent GPU, and plain PyTorch everything.
    for name in [f"triton_{problem}"] * (device.type == "cuda") + [f"torch_{problem}"]:
        if space.folders.get(name) == BUILTIN / "solutions" / name and (solution := usable(name)):
            log.warning(
                "%s has no current ranking on %s, so the shipped %s is used%s", problem, device.hardware, name, note
            )
            return solution
    raise UsageError(
        f"{problem} has no ranked solution on {device.hardware}; `arena run --problem {problem}` ranks them{note}"
    )
