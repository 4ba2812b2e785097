"""`arena import`: finds what a path holds, and adds each part to the workspace whole or not at all."""

import ast
import logging
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import chdir, closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from arena.exchange import foreign, gpu_mode, kernelbench, solutions, trace, trying
from arena.exchange.problems import Draft, Files
from arena.outcomes.errors import Fault, UsageError
from arena.processes.isolation import Isolation
from arena.processes.process import ForkServer
from arena.processes.sandbox import Limits, Sandbox
from arena.workspace import files
from arena.workspace.catalog import BUILTIN, Workspace
from arena.workspace.definition import load as load_definition

log = logging.getLogger("arena")

TRIAL_SECONDS = 20  # a reference that is slower than this on a CPU is taken on trust


class LeftOut(Struct):
    source: str
    reason: str


class Imported(Struct):
    problems: list[str] = []
    solutions: list[str] = []
    left_out: list[LeftOut] = []
    notes: dict[str, list[str]] = {}  # each way in which the arena departs from the source, with the problems


def import_path(
    path: Path, space: Workspace, timeout: float, sandboxed: bool = False, dtype: str | None = None
) -> Imported:
    if not path.exists():
        raise UsageError(f"{path}: no such file or folder")
    with tempfile.TemporaryDirectory(prefix="kernel-arena-") as scratch:
        sandbox = Sandbox(Limits(), shown=[Path(scratch)], hidden=[space.root, BUILTIN]) if sandboxed else None
        if sandbox:
            sandbox.require_usable()
        with chdir(scratch):  # what a problem's code writes lands there
            server = ForkServer(sandbox)
        with server, closing(Isolation(server)) as worker:
            source = path.parent if path.name in ("definition.json", gpu_mode.FILE) else path
            importer = _Importer(source, space.root, Path(scratch), worker, timeout)
            importer.run(dtype)
    if importer.done == Imported():
        raise UsageError(f"{path}: holds no Trace set, SOL-ExecBench problem, KernelBench file or {gpu_mode.FILE}")
    return importer.done


class _Importer:
    def __init__(self, path: Path, root: Path, scratch: Path, worker: Isolation, timeout: float) -> None:
        self.scratch = scratch  # the one folder that a sandbox shows
        self.path, self.root, self.worker, self.timeout, self.done = path, root, worker, timeout, Imported()
        self.definitions: list[tuple[Path, trace.Definition]] = []
        self.solutions: list[tuple[Path, trace.Solution]] = []
        # By their definition's name, or by their folder where they do not name one.
        self.workloads: dict[str | Path, list[tuple[str, trace.Workload]]] = defaultdict(list)

    def run(self, dtype: str | None) -> None:
        tasks = [file for file in self._find(".yml") if file.name == gpu_mode.FILE]
        for file in [] if tasks else self._find(".json", ".jsonl"):
            with self._leaving_out(file):
                self._read(file)
        models = [] if tasks or self.definitions or self.solutions else self._find(".py")
        if dtype and not models:
            raise UsageError(f"--dtype is for KernelBench files, and {self.path} has none")
        problems: list[tuple[Path, Any]] = [*self.definitions, *((file, None) for file in models + tasks)]
        for number, (file, definition) in enumerate(problems, 1):
            log.info("%d of %d: %s", number, len(problems), file)
            with self._leaving_out(file):
                if definition:
                    self._add_definition(file, definition)
                elif tasks:
                    self._add_task(file)
                else:
                    self._add_model(file, dtype)
        for owner, listed in self.workloads.items():
            self.done.left_out.append(LeftOut(listed[0][0], f"the definition of {owner} is not in {self.path}"))
        for file, solution in self.solutions:
            with self._leaving_out(file):
                problem = Workspace(self.root).problem(trace.safe_name(solution.definition))
                meant = next((own for _, own in self.definitions if own.name == solution.definition), None)
                if meant and set(meant.inputs) != set(problem.inputs):
                    raise ValueError(f"{problem.file} is another problem of that name")
                self._add_solution(trace.safe_name(solution.name), solutions.convert(solution, problem, file.parent))

    def _find(self, *suffixes: str) -> list[Path]:
        found = [self.path] if self.path.is_file() else sorted(self.path.rglob("*"))
        visible = [file for file in found if not any(p.startswith(".") for p in file.relative_to(self.path).parts)]
        return [file for file in visible if file.suffix.lower() in suffixes and file.is_file()]

    @contextmanager
    def _leaving_out(self, source: Path | str) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError, SyntaxError, RecursionError, UsageError, Fault, msgspec.MsgspecError) as error:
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
        wrapped, bare = self.workloads.pop(definition.name, []), self.workloads.pop(file.parent, [])
        roots = [file.parent, self.path, *map(Path, filter(None, [os.environ.get("FLASHINFER_TRACE_DIR")]))]
        with self._staging(name := trace.safe_name(definition.name)) as folder:
            draft = Draft(definition, folder, from_sol=bool(bare))
            for source, workload in wrapped + bare:
                with self._leaving_out(source):
                    draft.add(workload, roots)
            draft.write()
            for uuid, reason in self._faults(folder, name).items():
                self.done.left_out.append(LeftOut(f"{file}, workload {uuid}", reason))
                draft.drop(uuid)
                draft.write()
        self.done.notes.setdefault(draft.note, []).append(name)

    def _add_model(self, file: Path, dtype: str | None) -> None:
        name, source = trace.safe_name(file.stem), file.read_bytes()
        defined = {getattr(node, "name", None) for node in ast.parse(source, file.name).body}
        if missing := {"Model", "get_inputs", "get_init_inputs"} - defined:
            hint = "; judge its ModelNew with `arena run --solution FILE`" * ("ModelNew" in defined)
            raise ValueError(f"it was not run, since it defines no {' and no '.join(sorted(missing))}{hint}")
        with self._leaving_out(file):
            with self._staging(name) as folder:
                files.create(folder, {(copy := f"reference/source_{name}.py"): source})
                self._complete(folder, name, kernelbench.convert, str(folder / copy), name, dtype)
                for reason in self._faults(folder, name).values():
                    raise ValueError(reason)
            self.done.notes.setdefault(kernelbench.NOTE, []).append(name)
        if "ModelNew" in defined and name in Workspace(self.root).definitions:
            self._add_solution(f"{name}_new", _solution_with(name, source))

    def _add_task(self, file: Path) -> None:
        task, name = gpu_mode.read(file), gpu_mode.name_of(file)
        with self._staging(name) as folder:
            files.create(folder, gpu_mode.sources(file, task, name))
            self._complete(folder, name, gpu_mode.convert, str(folder / "reference"), name, task)
            self._loaded(folder, name)  # every case was traced, and some references run only on a GPU
        self.done.notes.setdefault(gpu_mode.NOTE, []).append(name)
        if (submission := file.with_name("submission.py")).is_file():
            self._add_solution(f"{name}_submission", _solution_with(name, submission.read_bytes()))

    def _complete(self, folder: Path, name: str, convert: Callable[..., dict[str, str]], *arguments: Any) -> None:
        """Adds the definition and the reference that `convert` writes in a worker."""
        made = self.worker.call(self.timeout, convert, *arguments)
        if made.keys() != {f"definitions/{name}.yaml", f"reference/{name}.py"}:  # its code had a say in them
            raise ValueError("its worker answered with other files than a definition and a reference")
        files.create(folder, {**made, f"reference/helpers_{name}.py": Path(foreign.__file__).read_bytes()})

    def _loaded(self, folder: Path, name: str) -> Path:
        try:
            load_definition(file := folder / "definitions" / f"{name}.yaml", {})
        except UsageError as error:
            raise ValueError(str(error).replace(f"{folder}/", "")) from None
        self.worker.call(self.timeout, trying.load, str(file))
        return file

    def _faults(self, folder: Path, name: str) -> dict[str, str]:
        file = self._loaded(folder, name)
        try:
            return self.worker.call(min(self.timeout, TRIAL_SECONDS), trying.faults, str(file))
        except Fault as fault:
            if fault.status != "timeout" or self.timeout <= TRIAL_SECONDS:
                raise
        self.done.notes.setdefault("its reference is too slow to be tried on a CPU", []).append(name)
        return {}

    @contextmanager
    def _staging(self, name: str) -> Iterator[Path]:
        """A problem reaches the workspace only once it works."""
        if existing := Workspace(self.root).definitions.get(name):
            raise ValueError(f"{existing} exists already")
        with tempfile.TemporaryDirectory(dir=self.scratch) as temporary:
            yield (folder := Path(temporary))
            files.create(self.root, {str(f.relative_to(folder)): f for f in folder.rglob("*") if f.is_file()})
        self.done.problems.append(name)

    def _add_solution(self, name: str, contents: Files) -> None:
        if os.path.lexists(folder := Workspace(self.root).folders.get(name, self.root / "solutions" / name)):
            raise ValueError(f"{folder} exists already")
        files.create(folder, contents)
        self.done.solutions.append(name)


def _solution_with(problem: str, source: bytes) -> Files:
    return {"run.py": source, "solution.yaml": f"problem: '{problem}'\n"}
