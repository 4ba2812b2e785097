"""Whether stored results still describe today's files and definition."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from arena.outcomes.errors import UsageError
from arena.outcomes.result import Result
from arena.workspace import staleness
from arena.workspace.catalog import Workspace
from arena.workspace.problem import Problem
from arena.workspace.staleness import ABSENT, PRESENT, WRITTEN, Roots

_FOLDER = "the solution's folder"


class Freshness:
    def __init__(self, workspace: Workspace, problem: Problem, records: Sequence[Result]) -> None:
        self.workspace, self.problem = workspace, problem
        judged = {record.workload for record in records} & problem.workloads.keys()
        self.workload_digests = staleness.of_workloads(problem, map(problem.workloads.__getitem__, judged))
        # A file that a solution writes, such as a log or its tuning, may be only read in another run.
        self.written = {(r.source, name) for r in records for name, digest in r.files.items() if digest == WRITTEN}
        self._digest_now, self._listing, self._folder_of = cache(self._digest), cache(_list), cache(workspace.folder_of)

    def changes(self, record: Result) -> list[str]:
        """What has changed since, by name. With none, the result is current."""
        found = ["the definition"] * (record.workload_digest != self.workload_digests.get(record.workload))
        names = self._changed_files(record)
        return found + [n.removeprefix("solution:").removeprefix("workspace:").replace(":", "/", 1) for n in names]

    def is_of_other_source(self, record: Result) -> bool:
        """Whether the solution's code is no longer the code that earned this result."""
        return any(not name.startswith("reference:") for name in self._changed_files(record))

    def _changed_files(self, record: Result) -> list[str]:
        folder = self._folder_of(record.source)
        if folder is None and record.path is None:  # a solution that was given by path stays after its folder has gone
            return [_FOLDER]
        findable = {
            name: digest for name, digest in record.files.items() if folder or name.startswith(staleness.SHARED)
        }
        changed = [name for name, digest in findable.items() if not _agree(digest, self._digest_now(folder, name))]
        unlisted = record.failure and record.failure.code == "bad-folder"  # it could not be read
        added = [name for name in self._listing(folder) if name not in record.files] if folder and not unlisted else []
        return [name for name in changed + added if (record.source, name) not in self.written]

    def _digest(self, folder: Path | None, name: str) -> str:
        file = Roots(self.workspace.root, self.problem, folder).file_of(name)
        return staleness.of_file(name, file) if file else ABSENT


def same_files(first: Result, second: Result) -> bool:
    """Whether both judged the same code on the same workload, by the same method."""
    if (first.method, first.workload_digest) != (second.method, second.workload_digest):
        return False
    return _same_digests(first.files, second.files)


def same_source(first: Result, second: Result) -> bool:
    """Whether the solution was left alone between the two, whatever became of the problem."""
    one, other = (
        {name: d for name, d in r.files.items() if not name.startswith("reference:")} for r in (first, second)
    )
    sources = [{name for name, digest in files.items() if staleness.is_source(name, digest)} for files in (one, other)]
    return sources[0] <= other.keys() and sources[1] <= one.keys() and _same_digests(one, other)


def _same_digests(first: dict[str, str], second: dict[str, str]) -> bool:
    """One run may have got further than the other, and so used more files."""
    pairs = [(first[name], second[name]) for name in first.keys() & second.keys()]
    return all(_agree(one, other) or WRITTEN in (one, other) for one, other in pairs)


def _agree(one: str, other: str) -> bool:
    return one == other or (PRESENT in (one, other) and ABSENT not in (one, other))


def _list(folder: Path) -> list[str]:
    try:
        return list(staleness.counted_files(folder))
    except UsageError:  # it has grown past the limits
        return [_FOLDER]
