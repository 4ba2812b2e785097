"""The public functions. The command line adds only arguments and printing."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self, Unpack

from arena import ranking, store
from arena.describe import digest
from arena.describe.workspace import Workspace
from arena.dispatch import station
from arena.errors import UsageError
from arena.judge.job import Depth, Options, plan
from arena.ranking import Board
from arena.result import Result


class Selection(Options, total=False):
    """The keywords of `run` and `check`."""

    solutions: Sequence[str | Path]
    device: str | None
    quick: bool
    ray: str | None
    on_result: Callable[[Result], None]


def run(
    problem: str,
    *,
    workspace: str | Path = ".",
    results: str | Path | None = None,
    resume: bool = False,
    **selection: Unpack[Selection],
) -> list[Result]:
    """Checks and times solutions, and stores each result as it comes, unless `quick`."""
    space = Workspace(workspace)
    return _judge(space, problem, space.results(results), resume, **selection)


def check(problem: str, *, workspace: str | Path = ".", **selection: Unpack[Selection]) -> list[Result]:
    """Checks solutions. Times and stores nothing."""
    return _judge(Workspace(workspace), problem, None, False, **selection)


def leaderboard(problem: str, *, workspace: str | Path = ".", results: str | Path | None = None) -> list[Board]:
    """The stored results, as one board for each hardware and set of settings."""
    space = Workspace(workspace)
    space.problem(problem)
    return ranking.boards(space, problem, store.read(space.results(results), problem))


def problems(*, workspace: str | Path = ".") -> dict[str, list[str]]:
    """Each problem's name, with the names of its solutions."""
    space = Workspace(workspace)
    return {name: [solution.name for solution in space.solutions_for(name)] for name in sorted(space.definitions)}


class Judge:
    """Judges one candidate after another, and keeps the fork server, the expected values and the floors between them.

    It holds the card until it is closed, and stores nothing.
    """

    def __init__(
        self, problem: str, *, workspace: str | Path = ".", device: str | None = None, **options: Unpack[Options]
    ) -> None:
        self._job, self._held = plan(Workspace(workspace), problem, **options), ExitStack()
        self._runner = self._held.enter_context(station.opened(self._job, device))
        self._closed = False

    def run(self, solution: str | Path, *, quick: bool = False) -> list[Result]:
        return self._judge(solution, Depth(timed=True, quick=quick))

    def check(self, solution: str | Path, *, quick: bool = False) -> list[Result]:
        return self._judge(solution, Depth(timed=False, quick=quick))

    def _judge(self, solution: str | Path, depth: Depth) -> list[Result]:
        if self._closed:
            raise UsageError("this Judge is closed")
        (found,) = Workspace(self._job.workspace).solutions_for(self._job.problem.name, [solution])
        return list(self._runner.results(found, depth))

    def close(self) -> None:
        self._closed = True
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _judge(
    space: Workspace,
    name: str,
    results: Path | None,
    resume: bool,
    *,
    solutions: Sequence[str | Path] = (),
    device: str | None = None,
    quick: bool = False,
    ray: str | None = None,
    on_result: Callable[[Result], None] = lambda result: None,
    **options: Unpack[Options],
) -> list[Result]:
    if isinstance(solutions, str | Path):
        raise UsageError("`solutions` is a list")
    job = plan(space, name, **options)
    entrants = space.solutions_for(name, solutions)
    for entrant in entrants:
        digest.solution_files(Path(entrant.folder))  # one past the limits should show before the work
    records = store.read(results, name) if results else []  # and so should a damaged store
    boards = ranking.boards(space, name, records) if resume else []
    done = [
        result
        for board in boards
        for entry in board.entries
        for result in entry.results.values()
        if board.settings == job.problem.settings and result.workload not in entry.stale and result.status != "skipped"
    ]
    task = station.Task(job, Depth(timed=results is not None, quick=quick), None if quick else results, done)
    found = []

    def report(result: Result) -> None:
        found.append(result)
        on_result(result)

    if ray:
        from arena.dispatch.cluster import judge_on_cluster

        judge_on_cluster(task, entrants, device, ray, report)
    elif device and "," in device:
        from arena.dispatch.cards import judge_on_cards

        judge_on_cards(task, entrants, [part.strip() or "?" for part in device.split(",")], report)
    else:
        station.judge_here(task, entrants, device, report)
    return found
