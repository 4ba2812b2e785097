"""`arena.load`: the kernel to use in a model."""

import logging
import math
import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

from torch import Tensor

from arena.boards import ranking, store
from arena.boards.ranking import Board
from arena.execute.loading import import_file, import_solution
from arena.execute.planning import entry_point
from arena.outcomes.errors import Fault, UsageError, warn_once
from arena.outcomes.result import Result
from arena.timing.device import Device
from arena.workspace.catalog import BUILTIN, Workspace
from arena.workspace.solution import Solution, entry_file, missing_module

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
    One with parameters takes those that were fastest on the timed workload of the nearest size.
    """
    space = Workspace(workspace)
    described = space.problem(problem)
    named = None if solution is None else space.solutions_for(problem, [solution])[0]
    if named and not named.parameters:
        chosen, boards = named, []  # it needs no stored result, and reading them takes time
    else:
        target, records = Device(device), store.read(space, problem, *space.known_results(results))
        boards = ranking.boards(space, problem, [record for record in records if record.hardware == target.hardware])
        chosen = named or _best(space, problem, boards, target)
    own = [entry for board in boards if not board.settings for entry in board.entries if entry.source == chosen.source]
    tuned = [result for entry in own for result in entry.current if result.parameters and result.status == "passed"]
    try:
        module = import_solution(import_file(described.reference), entry_file(chosen.folder))
        if not tuned:
            return entry_point(described, module, chosen.chosen)
        timed = [result for result in tuned if result.work] or tuned[:1]
        return _BySize([(_elements(result), entry_point(described, module, result.parameters)) for result in timed])
    except Fault as fault:
        raise UsageError(f"{chosen.folder}: {fault.reason}") from None


class _BySize:
    def __init__(self, runs: list[tuple[int, Callable[..., Any]]]) -> None:
        sizes, self._runs = zip(*sorted(runs, key=lambda pair: pair[0]), strict=True)
        self._borders = [math.isqrt(smaller * larger) for smaller, larger in pairwise(sizes)]

    def __call__(self, *positional: Any, **named: Any) -> Any:
        elements = sum(value.numel() for value in (*positional, *named.values()) if isinstance(value, Tensor))
        return self._runs[sum(1 for border in self._borders if elements > border)](*positional, **named)


def _elements(result: Result) -> int:
    forms = result.work.inputs.values() if result.work else ()
    return sum(math.prod(map(int, re.findall(r"\d+", form.partition("[")[2]))) for form in forms)


def _best(space: Workspace, problem: str, boards: list[Board], device: Device) -> Solution:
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
