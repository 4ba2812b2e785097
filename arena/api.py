"""The public functions. The command line adds only arguments and printing."""

import logging
import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypedDict, Unpack

from arena import ranking, store
from arena.describe import digest
from arena.describe.workspace import Workspace
from arena.errors import UsageError
from arena.execute.process import ForkServer
from arena.ranking import Board
from arena.result import Result

TIMEOUT, COMPILE_TIMEOUT = 300.0, 600.0

log = logging.getLogger("arena")


class Selection(TypedDict, total=False):
    """The keywords of `run` and `check`. Each means what the flag of that name does."""

    solutions: Sequence[str | Path]
    workloads: Sequence[str]
    extra: bool
    device: str | None
    seed: int | None
    timeout: float
    compile_timeout: float
    settings: Mapping[str, int]
    on_result: Callable[[Result], None]


def run(
    problem: str, *, workspace: str | Path = ".", results: str | Path | None = None, **selection: Unpack[Selection]
) -> list[Result]:
    """Checks and times solutions, and stores each result as it comes."""
    space = Workspace(workspace)
    return _judge(space, problem, space.results(results), **selection)


def check(problem: str, *, workspace: str | Path = ".", **selection: Unpack[Selection]) -> list[Result]:
    """Checks solutions. Times and stores nothing."""
    return _judge(Workspace(workspace), problem, None, **selection)


def leaderboard(problem: str, *, workspace: str | Path = ".", results: str | Path | None = None) -> list[Board]:
    """The stored results, as one board for each hardware and set of settings."""
    space = Workspace(workspace)
    space.problem(problem)
    return ranking.boards(space, problem, store.read(space.results(results), problem))


def problems(*, workspace: str | Path = ".") -> dict[str, list[str]]:
    """Each problem's name, with the names of its solutions."""
    space = Workspace(workspace)
    return {name: [solution.name for solution in space.solutions_for(name)] for name in sorted(space.definitions)}


def _judge(
    space: Workspace,
    name: str,
    results: Path | None,
    *,
    solutions: Sequence[str | Path] = (),
    workloads: Sequence[str] = (),
    extra: bool = False,
    device: str | None = None,
    seed: int | None = None,
    timeout: float = TIMEOUT,
    compile_timeout: float = COMPILE_TIMEOUT,
    settings: Mapping[str, int] | None = None,
    on_result: Callable[[Result], None] = lambda result: None,
) -> list[Result]:
    if isinstance(solutions, str | Path) or isinstance(workloads, str):
        raise UsageError("`solutions` and `workloads` are lists")
    problem = space.problem(name, settings)
    chosen = problem.select(list(workloads), extra)
    entrants = [(entry, digest.of_solution(Path(entry.folder))) for entry in space.solutions_for(name, solutions)]
    seed = secrets.randbits(31) if seed is None else seed
    if not 0 <= seed < 1 << 63:
        raise UsageError(f"--seed {seed}: expected 0 to 2^63 - 1")
    for flag, seconds in ("--timeout", timeout), ("--compile-timeout", compile_timeout):
        if not 0 < seconds < math.inf:
            raise UsageError(f"{flag} {seconds}: expected a positive number of seconds")
    if results:
        store.read(results, name)  # a damaged store should show before the work

    with ForkServer() as server:
        # Late, so that the server imports torch at the same time, and other commands not at all.
        from arena.execute.device import Device
        from arena.judge.run import Judge, Options

        target = Device(device)
        judge = Judge(
            problem, chosen, target, server, Options(space.root, seed, timeout, compile_timeout, bool(results))
        )
        file = store.RunFile(results, target.hardware, name) if results else None
        log.info(
            "%s on %s, seed %d: %d solutions, %d workloads", name, target.hardware, seed, len(entrants), len(chosen)
        )
        found = []
        with target.reserved():
            for solution, solution_digest in entrants:
                with closing(judge.results(solution, solution_digest)) as verdicts:
                    for result in verdicts:
                        if file:
                            file.add(result)
                        found.append(result)
                        on_result(result)
    return found
