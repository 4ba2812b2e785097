"""The public functions. The command line adds only arguments and printing."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import cache, cached_property
from pathlib import Path
from typing import Self, Unpack

from msgspec.structs import replace

from arena.boards import ranking, store
from arena.boards.ranking import Board
from arena.describe import settings
from arena.describe.solution import Solution, files_in
from arena.describe.workspace import Workspace
from arena.dispatch import dispatch, local
from arena.errors import UsageError, unknown
from arena.judge.job import Job, Options, plan
from arena.result import Result
from arena.tools import evaluation
from arena.tools.evaluation import Evaluation


class Selection(Options, total=False):
    """The keywords of `run` and `check`."""

    solutions: Sequence[str | Path]
    device: str | None
    quick: bool
    ray: str | None
    grid: str | None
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
    return _judge(space, problem, space.results(results), True, resume, **selection)


def check(
    problem: str, *, workspace: str | Path = ".", results: str | Path | None = None, **selection: Unpack[Selection]
) -> list[Result]:
    """Checks solutions. Times and stores nothing; `results` is read for the drawn workloads that have failed."""
    space = Workspace(workspace)
    return _judge(space, problem, None if results is None else space.results(results), False, False, **selection)


def leaderboard(problem: str, *, workspace: str | Path = ".", results: str | Path | None = None) -> list[Board]:
    """The stored results, as one board for each hardware and set of settings."""
    space = Workspace(workspace)
    space.problem(problem)
    return ranking.read(space, problem, space.results(results))


def problems(*, workspace: str | Path = ".") -> dict[str, list[str]]:
    """Each problem's name, with the names of its solutions."""
    space = Workspace(workspace)
    return {name: [solution.name for solution in space.solutions_for(name)] for name in sorted(space.definitions)}


def evaluate(
    problem: str,
    solution: str | Path,
    *,
    workspace: str | Path = ".",
    results: str | Path | None = None,
    device: str | None = None,
    quick: bool = False,
    **options: Unpack[Options],
) -> Evaluation:
    """Judges a folder, a file or source text, and sums it up. Stores nothing."""
    with Judge(problem, workspace=workspace, device=device, **options) as judge:
        return judge.evaluate(solution, quick=quick, results=results)


class Judge:
    """Judges one candidate after another, and keeps the fork server, the expected values and the floors between them.

    It holds the card until it is closed, and stores nothing.
    """

    def __init__(
        self, problem: str, *, workspace: str | Path = ".", device: str | None = None, **options: Unpack[Options]
    ) -> None:
        space = Workspace(workspace)
        job = plan(space, problem, **options)
        self._job = replace(job, failed=[r for r in store.read(space, problem, space.results(None)) if r.failed])
        self._held = ExitStack()
        self._verdict = self._held.enter_context(local.opened(self._job, device))
        self._closed = False

    def run(self, solution: str | Path, *, quick: bool = False) -> list[Result]:
        return self._judge(solution, replace(self._job, timed=True, quick=quick))

    def check(self, solution: str | Path, *, quick: bool = False) -> list[Result]:
        return self._judge(solution, replace(self._job, quick=quick))

    def evaluate(self, solution: str | Path, *, quick: bool = False, results: str | Path | None = None) -> Evaluation:
        """The best entry is sought in `results`, and among the package's own."""
        space, problem = Workspace(self._job.workspace), self._job.problem
        boards = ranking.read(space, problem.name, *space.known_results(results))
        if evaluation.is_source(space, solution):
            source, solution = str(solution), self._scratch / "run.py"
            solution.write_text(source, encoding="utf-8", errors="replace")
        return evaluation.of_results(problem, self.run(solution, quick=quick), boards)

    @cached_property
    def _scratch(self) -> Path:
        """One folder for all source text, so that failed draws are tried again and builds are kept."""
        return Path(self._held.enter_context(tempfile.TemporaryDirectory(prefix="kernel-arena-")))

    def _judge(self, solution: str | Path, job: Job) -> list[Result]:
        if self._closed:
            raise UsageError("this Judge is closed")
        (found,) = Workspace(job.workspace).solutions_for(job.problem.name, [solution])
        results = list(self._verdict(job, _within_limits(found)))
        self._job.failed.extend(result for result in results if result.failure and result.failure.drawn)
        return results

    def close(self) -> None:
        self._closed = True
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def jobs(space: Workspace, name: str, grid: str | None = None, **options: Unpack[Options]) -> list[Job]:
    """One for each point of a sweep, all with one seed."""
    sweep = dict(options.get("settings") or {})
    if grid is not None:
        grids = space.problem(name).grids
        if grid not in grids:
            raise UsageError(unknown("grid", grid, grids))
        sweep = {**grids[grid].settings, **sweep}
        options["workloads"] = options.get("workloads") or grids[grid].workloads
    found = []
    for point in settings.points(sweep):
        options["settings"] = point
        found.append(plan(space, name, **options))
        options["seed"] = found[0].seed
    return found


def _judge(
    space: Workspace,
    name: str,
    results: Path | None,
    timed: bool,
    resume: bool,
    *,
    solutions: Sequence[str | Path] = (),
    device: str | None = None,
    quick: bool = False,
    ray: str | None = None,
    grid: str | None = None,
    on_result: Callable[[Result], None] = lambda result: None,
    **options: Unpack[Options],
) -> list[Result]:
    if isinstance(solutions, str | Path):
        raise UsageError("`solutions` is a list")
    points = jobs(space, name, grid, **options)
    entrants = [_within_limits(entrant) for entrant in space.solutions_for(name, solutions)]
    for entrant in entrants if solutions else ():
        if entrant.fault:  # one that was asked for by name is refused before the work
            raise UsageError(entrant.fault)
    records = store.read(space, name, results or space.results(None))
    stored_in = results if timed and not quick else None
    if stored_in:
        store.require_writable(stored_in)
    boards = ranking.boards(space, name, records) if resume else []
    failed, private = [record for record in records if record.failed], [str(results.resolve())] if results else []

    run_file = cache(lambda hardware: stored_in and store.RunFile(stored_in, hardware, name))
    found = []
    for point in points:
        job = replace(point, timed=timed, quick=quick, failed=failed, done=_current(point, boards), private=private)
        job = replace(job, run=points[0].run, not_before=store.not_before(records))
        with closing(dispatch(job, entrants, device, ray)) as stream:
            for result in stream:
                is_new = result.workload in job.problem.workloads and result not in job.done
                if is_new and (file := run_file(result.hardware)):
                    file.add(result)
                found.append(result)
                on_result(result)
    return found


def _within_limits(solution: Solution) -> Solution:
    try:
        files_in(Path(solution.folder))
    except UsageError as error:
        return replace(solution, fault=str(error))
    return solution


def _current(job: Job, boards: Sequence[Board]) -> list[Result]:
    """A skip or a failed load may be the machine's doing, so it is tried again."""
    entries = [entry for board in boards if board.settings == job.problem.settings for entry in board.entries]
    current = [result for entry in entries for result in entry.current if result.workload not in entry.earlier_method]
    return [r for r in current if r.status != "skipped" and not (r.failure and r.failure.phase == "load")]
