"""`arena import`: finds what a path holds, and adds each part to the workspace whole or not at all."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from arena import files
from arena.describe.definition import load as load_definition
from arena.describe.workspace import Workspace
from arena.errors import UsageError
from arena.exchange import solutions, trace
from arena.exchange.problems import Draft


class LeftOut(Struct):
    source: str
    reason: str


class Imported(Struct):
    problems: list[str] = []
    solutions: list[str] = []
    left_out: list[LeftOut] = []


def import_path(path: Path, space: Workspace) -> Imported:
    if not path.exists():
        raise UsageError(f"{path}: no such file or folder")
    importer = _Importer(path.parent if path.name == "definition.json" else path, space.root)
    importer.run()
    if importer.done == Imported():
        raise UsageError(f"{path}: holds no Trace set, SOL-ExecBench problem or KernelBench file")
    return importer.done


class _Importer:
    def __init__(self, path: Path, root: Path) -> None:
        self.path, self.root, self.done = path, root, Imported()
        self.definitions: list[tuple[Path, trace.Definition]] = []
        self.solutions: list[tuple[Path, trace.Solution]] = []
        # By their definition's name, or by their folder where they do not name one.
        self.workloads: dict[str | Path, list[tuple[str, trace.Workload]]] = defaultdict(list)
        self.refused: set[str] = set()

    def run(self) -> None:
        for file in self._find(".json", ".jsonl"):
            with self._leaving_out(file):
                self._read(file)
        for file, definition in self.definitions:
            self.refused.add(definition.name)
            with self._leaving_out(file):
                self._add_definition(file, definition)
                self.refused.remove(definition.name)
        for owner, listed in self.workloads.items():
            self.done.left_out.append(LeftOut(listed[0][0], f"the definition of {owner} is not in {self.path}"))
        for file, solution in self.solutions:
            with self._leaving_out(file):
                self._add_solution(file, solution)
        for file in [] if self.definitions or self.solutions else self._find(".py"):
            from arena.exchange import kernelbench

            with self._leaving_out(file), self._staging(name := trace.safe_name(file.stem)) as folder:
                kernelbench.convert(file, name, folder)

    def _find(self, *suffixes: str) -> list[Path]:
        found = [self.path] if self.path.is_file() else sorted(self.path.rglob("*"))
        visible = [file for file in found if not any(p.startswith(".") for p in file.relative_to(self.path).parts)]
        return [file for file in visible if file.suffix.lower() in suffixes and file.is_file()]

    @contextmanager
    def _leaving_out(self, source: Path | str) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError, SyntaxError, RecursionError, UsageError, msgspec.MsgspecError) as error:
            self.done.left_out.append(LeftOut(str(source), str(error)))

    def _read(self, file: Path) -> None:
        trace.refuse_lfs_pointer(file, "it")
        text = file.read_text(encoding="utf-8-sig")
        if file.suffix.lower() == ".json":
            record = msgspec.json.decode(text, type=dict[str, Any])
            if record.keys() & {"spec", "sources"}:
                self.solutions.append((file, msgspec.convert(record, trace.Solution)))
            else:
                self.definitions.append((file, msgspec.convert(record, trace.Definition)))
            return
        results = 0
        for number, line in enumerate(text.split("\n"), 1):
            with self._leaving_out(source := f"{file}, line {number}"):
                record = msgspec.json.decode(line.strip() or "{}", type=dict[str, Any])
                if record.get("solution"):
                    results += 1
                elif "workload" in record:
                    wrapped = msgspec.convert(record, trace.Trace)
                    self.workloads[wrapped.definition].append((source, wrapped.workload))
                elif record:
                    self.workloads[file.parent].append((source, msgspec.convert(record, trace.Workload)))
        if results:
            raise ValueError(f"its {results} results come from another judge and another clock")

    def _add_definition(self, file: Path, definition: trace.Definition) -> None:
        workloads = self.workloads.pop(definition.name, []) + self.workloads.pop(file.parent, [])
        roots = [file.parent, self.path, *map(Path, filter(None, [os.environ.get("FLASHINFER_TRACE_DIR")]))]
        with self._staging(trace.safe_name(definition.name)) as folder:
            draft = Draft(definition, folder)
            for source, workload in workloads:
                with self._leaving_out(source):
                    draft.add(workload, roots)
            draft.finish()

    @contextmanager
    def _staging(self, name: str) -> Iterator[Path]:
        """A problem reaches the workspace only once it loads."""
        if existing := Workspace(self.root).definitions.get(name):
            raise ValueError(f"{existing} exists already")
        with tempfile.TemporaryDirectory(prefix="kernel-arena-") as temporary:
            yield (folder := Path(temporary))
            try:
                load_definition(folder / "definitions" / f"{name}.yaml", {})
            except UsageError as error:
                raise ValueError(str(error).replace(f"{folder}/", "")) from None
            staged = {str(file.relative_to(folder)): file for file in folder.rglob("*") if file.is_file()}
            files.create(self.root, staged)
        self.done.problems.append(name)

    def _add_solution(self, file: Path, solution: trace.Solution) -> None:
        space, name = Workspace(self.root), trace.safe_name(solution.name)
        if solution.definition in self.refused:
            raise ValueError(f"its problem {solution.definition!r} was left out")
        folder = space.folders.get(name, self.root / "solutions" / name)
        if os.path.lexists(folder):
            raise ValueError(f"{folder} exists already")
        files.create(
            folder, solutions.convert(solution, space.problem(trace.safe_name(solution.definition)), file.parent)
        )
        self.done.solutions.append(name)
