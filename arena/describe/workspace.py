"""Finds problems and solutions. A workspace's own hide built-in ones of the same name."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from arena.describe import definition, recording, solution
from arena.describe.problem import Problem
from arena.describe.solution import Solution
from arena.errors import UsageError, unknown

_PACKAGE = Path(__file__).resolve().parent.parent
BUILTIN = _PACKAGE / "_builtin" if (_PACKAGE / "_builtin").is_dir() else _PACKAGE.parent

log = logging.getLogger("arena")


class Workspace:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).resolve()
        if not self.root.is_dir():
            raise UsageError(f"--workspace {root}: no such folder")

    @cached_property
    def definitions(self) -> dict[str, Path]:
        return {file.stem: file for file in self._glob("definitions/*") if file.suffix.lower() in (".yaml", ".yml")}

    @cached_property
    def folders(self) -> dict[str, Path]:
        return {run.parent.name: run.parent for run in self._glob("solutions/*/run.py")}

    def _glob(self, pattern: str) -> list[Path]:
        found = [path for root in (BUILTIN, self.root) for path in sorted(root.glob(pattern))]
        return [path for path in found if not path.name.startswith(".")]

    def problem(self, name: str, settings: Mapping[str, int] | None = None) -> Problem:
        if name not in self.definitions:
            raise UsageError(unknown("problem", name, self.definitions))
        loaded = definition.load(self.definitions[name], settings or {})
        if not loaded.reference.is_file():
            raise UsageError(f"{loaded.file}: its reference {loaded.reference} is missing")
        recording.add_to(loaded, self.recordings(name))
        return loaded

    def recordings(self, problem_name: str) -> Path:
        return self.root / "workloads" / problem_name

    def folder_of(self, place: str) -> Path | None:
        """Of a solution as a result names it, if that is still there."""
        folder = self.root / place if "/" in place else self.folders.get(place)
        return folder if folder and (folder / "run.py").is_file() else None

    @cached_property
    def solutions(self) -> list[Solution]:
        found = [solution.load(folder) for _, folder in sorted(self.folders.items())]
        for entry in found:
            if entry.problem is None:
                log.warning("%s is left out: it needs a solution.yaml that says `problem: NAME`", entry.folder)
            elif entry.problem not in self.definitions:
                log.warning("%s is left out: %s", entry.folder, unknown("problem", entry.problem, self.definitions))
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
        if not (folder / "run.py").is_file():
            if folder.is_dir():
                raise UsageError(f"{wanted}: the folder has no run.py")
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
