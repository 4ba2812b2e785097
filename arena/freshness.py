"""Whether stored results still describe the files, the definition and the judge of today."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from arena.describe import staleness
from arena.describe.problem import Problem
from arena.describe.staleness import WRITTEN, Roots
from arena.describe.workspace import Workspace
from arena.result import METHOD, Result


class Freshness:
    def __init__(self, workspace: Workspace, problem: Problem, records: Sequence[Result]) -> None:
        self.workspace, self.problem = workspace, problem
        judged = {record.workload for record in records} & problem.workloads.keys()
        self.workload_digests = staleness.of_workloads(problem, map(problem.workloads.__getitem__, judged))
        # A file that a solution writes, such as a log or its tuning, may be only read in another run.
        self.written = {(r.source, name) for r in records for name, digest in r.files.items() if digest == WRITTEN}
        self._digest_now = cache(self._digest)
        self._folder_of = cache(workspace.folder_of)

    def changes(self, record: Result) -> list[str]:
        """What has changed since, by name. With none, the result is current."""
        if record.method != METHOD:
            return ["the judge's method"]
        found = ["the definition"] * (record.workload_digest != self.workload_digests.get(record.workload))
        folder = self._folder_of(record.source)
        if folder is None and record.path is None:  # a solution that was given by path stays after its folder has gone
            return [*found, "the solution's folder"]
        for name, digest in record.files.items():
            findable = folder or name.startswith(staleness.SHARED)
            if findable and (record.source, name) not in self.written and self._digest_now(folder, name) != digest:
                found.append(name.removeprefix("solution:").removeprefix("workspace:").replace(":", "/", 1))
        return found

    def _digest(self, folder: Path | None, name: str) -> str | None:
        file = Roots(self.workspace.root, self.problem, folder).file_of(name)
        return staleness.of_file(name, file) if file else None


def same_files(first: Result, second: Result) -> bool:
    """One run may have got further than the other, and so used more files."""
    if (first.method, first.workload_digest) != (second.method, second.workload_digest):
        return False
    pairs = [(first.files[name], second.files[name]) for name in first.files.keys() & second.files.keys()]
    if not pairs:
        return first.solution_digest == second.solution_digest
    return all(one == other or WRITTEN in (one, other) for one, other in pairs)
