"""Finds problems and solutions. A workspace's own hide built-in ones of the same name."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from arena.outcomes.errors import UsageError, unknown, warn_once
from arena.workspace import definition, recording, solution
from arena.workspace.problem import Problem
from arena.workspace.solution import Solution

_PACKAGE = Path(__file__).resolve().parent.parent
BUILTIN = _PACKAGE / "_builtin" if (_PACKAGE / "_builtin").is_dir() else _PACKAGE.parent

Value = TypeVar("Value")


class Workspace:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).resolve()
        if not self.root.is_dir():
            raise UsageError(f"--workspace {root}: no such folder")
        solution.require_text(self.root)

    @cached_property
    def definitions(self) -> dict[str, Path]:
        return {file.stem: file for file in self._glob("definitions/*") if file.suffix.lower() in (".yaml", ".yml")}

    @cached_property
    def folders(self) -> dict[str, Path]:
        return {run.parent.name: run.parent for run in self._glob("solutions/*/run.py")}

    def _glob(self, pattern: str) -> list[Path]:
        found = [path for root in (BUILTIN, self.root) for path in sorted(root.glob(pattern))]
        return [path for path in found if not path.name.startswith(".")]

    def problem(self, name: str, settings: Mapping[str, Any] | None = None) -> Problem:
        if name not in self.definitions:
            raise UsageError(unknown("problem", name, self.definitions))
        solution.require_text(self.definitions[name])
        loaded = definition.load(self.definitions[name], settings or {})
        if not loaded.reference.is_file():
            raise UsageError(f"{loaded.file}: its reference {loaded.reference} is missing")
        recording.add_to(loaded, self.recordings(name))
        return loaded

    def each(self, wanted: str | None, read: Callable[[str], Value]) -> Iterator[Value]:
        """For one problem, or for all. Among all, one with a bad file is named and passed over."""
        for name in [wanted] if wanted else sorted(self.definitions):
            try:
                yield read(name)
            except UsageError as error:
                if wanted:
                    raise
                warn_once(f"{name} is left out: {error}")

    def recordings(self, problem_name: str) -> Path:
        return self.root / "workloads" / problem_name

    def folder_of(self, place: str) -> Path | None:
        """Of a solution as a result names it, if that is still there."""
        folder = self.root / place if "/" in place else self.folders.get(place)
        return folder if folder and os.path.isfile(solution.entry_file(folder)) else None

    @cached_property
    def solutions(self) -> list[Solution]:
        found = []
        for _, folder in sorted(self.folders.items()):
            try:
                found.append(entry := solution.load(folder))
            except UsageError as error:
                found.append(entry := solution.broken(folder, error))
            if entry.fault:
                warn_once(entry.fault)
            elif entry.problem is None:
                warn_once(f"{entry.folder} is left out: it needs a solution.yaml that says `problem: NAME`")
            elif entry.problem not in self.definitions:
                warn_once(f"{entry.folder} is left out: {unknown('problem', entry.problem, self.definitions)}")
        return found

    def solutions_for(self, problem_name: str, wanted: Sequence[str | Path] = ()) -> list[Solution]:
        """Those wanted, by name or path, or else all of the problem's."""
        if not wanted:
            return [entry for entry in self.solutions if entry.problem == problem_name]
        chosen = {entry.path or entry.name: entry for entry in map(self.solution, wanted)}
        for entry in chosen.values():
            if entry.problem not in (None, problem_name):
                raise UsageError(f"{entry.folder}/solution.yaml: it solves {entry.problem!r}, not {problem_name!r}")
        labels = solution.labels(chosen)
        return [replace(entry, name=labels[place]) for place, entry in chosen.items()]

    def solution(self, wanted: str | Path) -> Solution:
        if wanted in self.folders:
            return solution.load(self.folders[str(wanted)])
        given = Path(wanted).expanduser()
        folder = (given.parent if given.name == "run.py" else given).resolve()
        if not (os.path.isfile(file := solution.entry_file(folder)) and file.suffix == ".py"):
            if os.path.isdir(folder):
                raise UsageError(f"{wanted}: the folder has no run.py")
            if os.path.exists(folder):
                raise UsageError(f"{wanted}: a solution is a folder with a run.py, or one file that ends in .py")
            raise UsageError(unknown("solution", str(wanted), self.folders))
        if folder == self.folders.get(folder.name):
            return solution.load(folder)
        # A relative path keeps committed results valid in every clone.
        inside = self.root in folder.parents
        return solution.load(folder, f"./{folder.relative_to(self.root)}" if inside else str(folder))

    def known_results(self, given: str | Path | None) -> set[Path]:
        """The workspace's, and those that come with the package."""
        return {self.results(given).resolve(), BUILTIN / "results"}

    def results(self, given: str | Path | None) -> Path:
        folder = self.root / "results" if given is None else Path(given)
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"--results {folder}: not a folder")
        return folder
