"""The public functions. The command line adds only arguments and printing."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self, Unpack

from msgspec.structs import replace

from arena import files
from arena.boards import ranking, store
from arena.boards.ranking import Board
from arena.describe import settings, staleness
from arena.describe.functions import Candidate, as_paths
from arena.describe.solution import Solution, files_in, named_files
from arena.describe.workspace import Workspace
from arena.dispatch import dispatch, local
from arena.errors import UsageError, unknown
from arena.inspecting import evaluation
from arena.inspecting.evaluation import Evaluation
from arena.inspecting.history import Attempt, History
from arena.judge.job import Job, Options, plan
from arena.result import Result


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
    solution: Candidate,
    *,
    workspace: str | Path = ".",
    results: str | Path | None = None,
    device: str | None = None,
    quick: bool = False,
    **options: Unpack[Options],
) -> Evaluation:
    """Judges a folder, a file, a function or source text, and sums it up. Stores nothing."""
    with Judge(problem, workspace=workspace, device=device, **options) as judge:
        return judge.evaluate(solution, quick=quick, results=results)


class Judge:
    """Judges one candidate after another, and keeps the fork server, the expected values and the floors between them.

    It holds the GPU until it is closed. With a `history` folder it keeps each candidate there, and resumes from it.
    """

    def __init__(
        self,
        problem: str,
        *,
        workspace: str | Path = ".",
        device: str | None = None,
        history: str | Path | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._space = space = Workspace(workspace)
        job = plan(space, problem, **options)
        self._history = None if history is None else History(Path(history), problem)
        self._job = replace(job, failed=[r for r in store.read(space, problem, space.results(None)) if r.failed])
        self._held = ExitStack()
        self._verdict = self._held.enter_context(local.opened(self._job, device))
        self._device, self._closed = device, False

    def run(self, solution: Candidate, *, quick: bool = False) -> list[Result]:
        return self._evaluate(solution, replace(self._job, timed=True, quick=quick)).results

    def check(self, solution: Candidate, *, quick: bool = False) -> list[Result]:
        return self._evaluate(solution, replace(self._job, quick=quick)).results

    def evaluate(self, solution: Candidate, *, quick: bool = False, results: str | Path | None = None) -> Evaluation:
        """The best entry is sought in `results`, and among the package's own."""
        boards = ranking.read(self._space, self._job.problem.name, *self._space.known_results(results))
        if not callable(solution) and evaluation.is_source(self._space, solution):
            source, solution = str(solution), self._scratch / "text" / "run.py"
            files.replace(solution, source.encode(errors="replace"))
        return self._evaluate(solution, replace(self._job, timed=True, quick=quick), boards)

    @property
    def history(self) -> list[Attempt]:
        """The oldest first."""
        if self._history is None:
            raise UsageError("this Judge keeps no history; give it one, as in Judge(problem, history=FOLDER)")
        return list(self._history.attempts)

    def best(self) -> Attempt | None:
        """The highest score among full verdicts on this hardware, with today's workloads."""
        return max(self._comparable(), key=lambda attempt: attempt.score or 0, default=None)

    def plot(self, file: str | Path) -> None:
        """Each attempt's score, and the best so far. The file's ending chooses the format, such as .svg or .png."""
        from arena.present import plots

        scores = {attempt.number: attempt.score for attempt in self._comparable()}
        failed = [attempt.number for attempt in self.history if not attempt.evaluation.passed]
        plots.of_attempts(self._job.problem.name, scores, failed).save(Path(file))

    def _comparable(self) -> list[Attempt]:
        from arena.execute.device import Device

        hardware = Device(self._device).hardware
        today = {(hardware, *pair) for pair in staleness.of_workloads(self._job.problem, self._job.workloads).items()}

        def judged(attempt: Attempt) -> set[tuple[str, str, str]]:
            return {(r.hardware, r.workload, r.workload_digest) for r in attempt.evaluation.results}

        return [attempt for attempt in self.history if attempt.score and judged(attempt) == today]

    @cached_property
    def _scratch(self) -> Path:
        """One place for all source text and functions, so that failed draws are tried again and builds are kept."""
        return Path(self._held.enter_context(tempfile.TemporaryDirectory(prefix="kernel-arena-")))

    def _evaluate(self, candidate: Candidate, job: Job, boards: Sequence[Board] = ()) -> Evaluation:
        if self._closed:
            raise UsageError("this Judge is closed")
        places = as_paths([candidate], self._scratch / "functions")
        (solution,) = map(_within_limits, Workspace(job.workspace).solutions_for(job.problem.name, places))
        kept = _contents(solution) if self._history else {}
        results = list(self._verdict(job, solution))
        self._job.failed.extend(result for result in results if result.failure and result.failure.drawn)
        found = evaluation.of_results(job.problem, results, boards)
        if self._history:
            self._history.add(kept, found, job.quick)
        return found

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


def _contents(solution: Solution) -> dict[str, bytes]:
    folder = Path(solution.folder)
    named = {} if solution.fault else named_files(folder) | {"solution.yaml": folder / "solution.yaml"}
    return {name: file.read_bytes() for name, file in named.items() if file.is_file()}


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
