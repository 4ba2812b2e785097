"""`arena.run` and `arena.check`: many solutions, on each point of a sweep."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Unpack

from msgspec.structs import replace

from arena.boards import ranking, store
from arena.boards.ranking import Board
from arena.dispatch import dispatch
from arena.judge.job import Job, Options, plan
from arena.outcomes.errors import UsageError, unknown
from arena.outcomes.result import Result
from arena.workspace import settings
from arena.workspace.catalog import Workspace
from arena.workspace.functions import Candidate, as_paths
from arena.workspace.solution import within_limits


class Selection(Options, total=False):
    """The keywords of `run` and `check`."""

    solutions: Sequence[Candidate]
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
    """Checks and times solutions, and stores each result as it comes, unless `quick`.

    A function is kept under functions/ in the workspace, since a result is current only while its code is there.
    """
    space = Workspace(workspace)
    space.problem(problem)
    with _functions_in_files(selection, None if selection.get("quick") else space.root / "functions" / problem):
        return _on_each_point(space, problem, space.results(results), True, resume, **selection)


def check(
    problem: str, *, workspace: str | Path = ".", results: str | Path | None = None, **selection: Unpack[Selection]
) -> list[Result]:
    """Checks solutions. Times and stores nothing; `results` is read for the drawn workloads that have failed."""
    space = Workspace(workspace)
    folder = None if results is None else space.results(results)
    with _functions_in_files(selection, None):
        return _on_each_point(space, problem, folder, False, False, **selection)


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


@contextmanager
def _functions_in_files(selection: Selection, folder: Path | None) -> Iterator[None]:
    solutions = selection.get("solutions", ())
    if isinstance(solutions, str | Path) or callable(solutions):
        raise UsageError("`solutions` is a list")
    with tempfile.TemporaryDirectory(prefix="kernel-arena-") as scratch:
        selection["solutions"] = as_paths(solutions, folder or Path(scratch))
        yield


def _on_each_point(
    space: Workspace,
    name: str,
    results: Path | None,
    timed: bool,
    resume: bool,
    *,
    solutions: Sequence[Any] = (),
    device: str | None = None,
    quick: bool = False,
    ray: str | None = None,
    grid: str | None = None,
    on_result: Callable[[Result], None] = lambda result: None,
    **options: Unpack[Options],
) -> list[Result]:
    points = jobs(space, name, grid, **options)
    entrants = [within_limits(entrant) for entrant in space.solutions_for(name, solutions)]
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


def _current(job: Job, boards: Sequence[Board]) -> list[Result]:
    """A skip or a failed load may be the machine's doing, so it is tried again."""
    entries = [entry for board in boards if board.settings == job.problem.settings for entry in board.entries]
    current = [result for entry in entries for result in entry.current if result.workload not in entry.earlier_method]
    return [r for r in current if r.status != "skipped" and not (r.failure and r.failure.phase == "load")]
