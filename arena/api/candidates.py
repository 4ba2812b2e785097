"""`arena.evaluate` and `arena.Judge`: one candidate at a time, for an agent or a tuning loop."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Self, Unpack

from msgspec.structs import replace

from arena.boards import ranking, store
from arena.boards.ranking import Board
from arena.dispatch import local
from arena.inspecting import evaluation
from arena.inspecting.evaluation import Evaluation
from arena.inspecting.history import Attempt, History
from arena.judge.job import Job, Options, plan
from arena.outcomes.errors import UsageError
from arena.outcomes.result import Result
from arena.workspace import files, staleness
from arena.workspace.catalog import Workspace
from arena.workspace.functions import Candidate, as_paths
from arena.workspace.solution import Solution, named_files, within_limits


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
        space = Workspace(workspace)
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
        space = Workspace(self._job.workspace)  # it may have gained solutions since the last call
        boards = ranking.read(space, self._job.problem.name, *space.known_results(results))
        if not callable(solution) and evaluation.is_source(space, solution):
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
        from arena.timing.device import Device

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
        (solution,) = map(within_limits, Workspace(job.workspace).solutions_for(job.problem.name, places))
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


def _contents(solution: Solution) -> dict[str, bytes]:
    folder = Path(solution.folder)
    named = {} if solution.fault else named_files(folder) | {"solution.yaml": folder / "solution.yaml"}
    return {name: file.read_bytes() for name, file in named.items() if file.is_file()}
