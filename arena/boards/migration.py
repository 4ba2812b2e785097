"""Brings the records of earlier releases into today's terms as they are read. No other code asks a record's age.

The files on disk stay as they were written.
"""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from arena.outcomes.errors import UsageError
from arena.outcomes.result import Result, Setting
from arena.workspace import staleness, standalone
from arena.workspace.catalog import Workspace
from arena.workspace.problem import Problem, Workload
from arena.workspace.solution import named_files
from arena.workspace.staleness import PRESENT, Roots


class Migration:
    def __init__(self, space: Workspace, problem: str) -> None:
        self.space, self.problem = space, problem
        self._listing, self._solution, self._workloads = cache(self._list), cache(self._itemise), cache(self._translate)

    def upgraded(self, record: Result, file: Path) -> Result:
        if record.run:
            return record
        if record.method == 1 and not record.files:
            record = self._with_file_digests(record)
        # Data files that it never opened were not listed, so those that are there now are taken to have been.
        unlisted = {name: PRESENT for name, digest in self._listing(record.source).items() if digest == PRESENT}
        return replace(record, run=file.stem, files=unlisted | record.files)

    def _with_file_digests(self, record: Result) -> Result:
        """Method 1 kept one digest of the whole solution, and one of the workload together with its reference."""
        files = self._solution(record.source, record.solution_digest)
        digests, reference = self._workloads(tuple(record.settings.items()))
        digest = digests.get((record.workload, record.workload_digest), record.workload_digest)
        return replace(record, files=files | reference, workload_digest=digest)

    def _list(self, source: str) -> dict[str, str]:
        with suppress(UsageError):
            return staleness.of_sources(folder) if (folder := self.space.folder_of(source)) else {}
        return {}

    def _itemise(self, source: str, whole_digest: str) -> dict[str, str]:
        with suppress(UsageError, OSError, UnicodeError):
            if folder := self.space.folder_of(source):
                named = named_files(folder)
                parts = (part for name in named for part in (name.encode(), _with_unix_lines(named[name])))
                if _digest_of_parts(parts) == whole_digest:
                    return {f"solution:{name}": staleness.of_file("solution:", file) for name, file in named.items()}
        return dict.fromkeys(self._listing(source), PRESENT) | {"solution:the solution's files": whole_digest}

    def _translate(
        self, settings: tuple[tuple[str, Setting], ...]
    ) -> tuple[dict[tuple[str, str], str], dict[str, str]]:
        """Today's digest of each workload, by its name and its digest under method 1; and the reference's files."""
        try:
            problem = self.space.problem(self.problem, dict(settings))
            modules = standalone.with_imports(problem.reference)
            today = staleness.of_workloads(problem, problem.workloads.values())
            before = {name: _of_workload(problem, modules, own) for name, own in problem.workloads.items()}
        except (UsageError, OSError):
            return {}, {}
        if problem.independent or problem.tolerances:  # method 1 knew neither, so the definition has changed
            return {}, {}
        roots = Roots(self.space.root, problem, None)
        reference = {roots.name_of(file): staleness.of_file(roots.name_of(file), file) for file in modules}
        return {(name, before[name]): today[name] for name in today}, reference


def _of_workload(problem: Problem, modules: list[Path], workload: Workload) -> str:
    signature = [[name, str(spec)] for name, spec in (problem.inputs | problem.outputs).items()]
    shared = _digest_of_parts([msgspec.json.encode([signature, problem.sharded]), *map(_with_unix_lines, modules)])
    described = [shared, workload.kind, workload.values, workload.calls, workload.chained, workload.ranks]
    if workload.tensors:
        described.append(staleness.of_tensors(problem, workload.tensors))
    return _digest_of_parts([msgspec.msgpack.encode(described, order="sorted")])


def _with_unix_lines(file: Path) -> bytes:
    return file.read_bytes().replace(b"\r\n", b"\n")


def _digest_of_parts(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]
