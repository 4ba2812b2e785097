"""`arena export`: a problem, its solutions and their results as a FlashInfer Trace set."""

import re
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
from safetensors.torch import save
from torch import Tensor

from arena.boards import ranking
from arena.exchange import trace
from arena.execute.loading import import_file
from arena.judge.oracle import blaming_reference, stated_claims
from arena.outcomes.errors import UsageError
from arena.outcomes.result import Result
from arena.protocol import Match
from arena.tensors.inputs import InputSets, check_arguments
from arena.workspace import copying, files, sizes, standalone
from arena.workspace.catalog import Workspace
from arena.workspace.problem import Problem, Workload
from arena.workspace.solution import Solution, entry_file
from arena.workspace.spec import Spec

LARGEST_BLOB = 8 << 20  # of floats that the reference generates

_SCALARS = {"int": "int64", "float": "float32", "bool": "bool"}
_STATUSES = {"wrong-shape": "INCORRECT_SHAPE", "wrong-dtype": "INCORRECT_DTYPE", "timeout": "TIMEOUT"}
_METHOD = (
    "kernel-arena: the interquartile mean of calls between CUDA events, L2 flushed, plus recurring stalls."
    " On a CPU, and for a call that cannot be captured, by wall clock."
    " The reference was not timed, and error sizes were not recorded."
)


def export(space: Workspace, name: str, results: Path, out: Path) -> tuple[list[str], list[str]]:
    """Returns the files written, and notes on what changed or stayed behind."""
    problem = space.problem(name)
    _check_signature(problem)
    with blaming_reference(problem, "to make its inputs"):
        exporter = _Exporter(problem, import_file(problem.reference))
        for workload in problem.workloads.values():
            if workload.ranges:
                exporter.notes.append(f"{workload.name} is left out: the format has no drawn workloads")
            elif workload.kind != "extra" or workload.recorded:
                exporter.add_workload(workload)
    exporter.add_definition()
    boards = [board for board in ranking.read(space, name, results) if not board.settings]
    entries = [(entry.source, entry) for board in boards for entry in board.entries]
    places = {solution.name for solution in space.solutions_for(name)} | {place for place, _ in entries}
    for place in sorted(places):
        shown = [r for own, e in entries if own == place for r in e.results.values() if r.workload not in e.stale]
        if folder := space.folder_of(place):
            exporter.add_solution(space.solution(folder), shown)
        else:
            exporter.notes.append(f"{place} and its results are left out: its folder has gone")
    files.create(out, exporter.contents)
    return list(exporter.contents), exporter.notes


def _no_export(problem: Problem, reason: str) -> UsageError:
    return UsageError(f"{problem.name} cannot be expressed as a Trace set: {reason}")


def _check_signature(problem: Problem) -> None:
    for name, spec in (problem.inputs | problem.outputs).items():
        if set(spec.roles) - {"constant", "known"} or spec.flag or len(spec.dtypes) > 1:
            raise _no_export(problem, f"the format has nothing like `{name}: {spec}`")
        if spec.dtypes[0] not in (*trace.DTYPES, *_SCALARS):
            raise _no_export(problem, f"the format has no {spec.dtypes[0]}")
        if scalars := set(spec.names) & problem.inputs.keys():
            raise _no_export(problem, f"the shape of {name} follows the argument {min(scalars)}, not a tensor's size")


def _axis(size: str) -> str:
    for sign, word in ("+", "plus"), ("-", "minus"), ("*", "times"), ("/", "over"):
        size = size.replace(sign, word)
    name = "_".join(re.findall(r"\w+", size))
    return name if name.isidentifier() else f"size_{name}"


class _Exporter:
    def __init__(self, problem: Problem, reference: ModuleType) -> None:
        self.problem, self.reference, self.name = problem, reference, trace.safe_name(problem.name)
        self.contents: dict[str, str | bytes] = {}
        self.notes: list[str] = []
        self.workloads: dict[str, trace.Workload] = {}
        specs = (problem.inputs | problem.outputs).values()
        self.sizes = {_axis(size): size for spec in specs for size in spec.shape or ()}
        self.op_type = self._family()

    def _inputs(self, workload: Workload) -> InputSets:
        check_arguments(self.problem, self.reference, workload)
        return InputSets(self.problem, self.reference, workload, 0, "cpu")

    def _family(self) -> str:
        """The format compares outputs value by value, except for the samplers that it knows by name."""
        problem = self.problem
        if not hasattr(self.reference, "expect"):
            self.notes += ["The format has no tolerances, so this problem's own are lost"] * bool(problem.tolerances)
            return "arena"
        smallest = min((w for w in problem.select([], extra=False) if not w.ranges), key=problem.input_bytes)
        claims = stated_claims(problem, self.reference, self._inputs(smallest).first)
        if all(isinstance(claim, Match) and isinstance(claim.view, str) for claim in claims):
            self.notes.append("The format has no tolerances, so this problem's own are lost")
            return "arena"
        first, *filters = problem.inputs
        if first == "probs" and f"{'_'.join(filters)}_sampling" in trace.SAMPLERS and "_".join(filters) in self.name:
            return "sampling"
        raise _no_export(problem, "several outputs are right, and the format would compare them value by value")

    def add_workload(self, workload: Workload) -> None:
        generated = hasattr(self.reference, "make_inputs") or workload.tensors
        large = self.problem.input_bytes(workload) > LARGEST_BLOB and not workload.tensors
        if workload.chained or workload.ranks > 1 or (large and generated and workload.kind == "check"):
            self.notes.append(f"{workload.name} is left out: it is chained, sharded or too large to store")
            return
        sets, sources, tensors = self._inputs(workload), {}, {}
        path = f"blob/workloads/{self.op_type}/{self.name}/{self.name}_{len(self.workloads)}.safetensors"
        for name, value in sets.first.items():
            if not isinstance(value, Tensor):
                sources[name] = trace.Source("scalar", value)
            elif value.is_floating_point() and (not generated or (large and value.nbytes > LARGEST_BLOB)):
                sources[name] = trace.Source("random")
                self.notes += [f"{workload.name}: {name} is too large to store, and becomes random"] * bool(generated)
            else:
                sources[name] = trace.Source("safetensors", path=f"./{path}", tensor_key=name)
                tensors[name] = value.contiguous().clone()
        if tensors:
            self.contents[path] = save(tensors)
        axes = {axis: sizes.value(size, sets.sizes) for axis, size in self.sizes.items()}
        self.workloads[workload.name] = trace.Workload(workload.name, axes, sources)

    def add_definition(self) -> None:
        problem, axes = self.problem, {}
        shown = {_axis(size) for spec in problem.inputs.values() for size in spec.shape or ()}
        for axis, size in self.sizes.items():
            values = {workload.axes[axis] for workload in self.workloads.values()}
            has_default = all(problem.axes[name] is not None for name in sizes.names(size))
            constant = len(values) == 1 and (has_default or axis not in shown)
            if not constant and axis not in shown:
                raise _no_export(problem, f"the size {axis} varies, and no input shows it")
            axes[axis] = trace.Axis("const", min(values)) if constant else trace.Axis("var")
            for workload in self.workloads.values() if constant else ():
                del workload.axes[axis]

        def converted(specs: dict[str, Spec]) -> dict[str, trace.TensorSpec]:
            shapes = {name: None if s.shape is None else list(map(_axis, s.shape)) for name, s in specs.items()}
            return {
                name: trace.TensorSpec(shapes[name], _SCALARS.get(s.dtypes[0], s.dtypes[0]))
                for name, s in specs.items()
            }

        formulas = {axis: size for axis, size in self.sizes.items() if " " in size and "ceil(" not in size}
        definition = trace.Definition(
            name=self.name,
            op_type=self.op_type,
            description=f"{problem.summary}\n\n{problem.description}".strip() or None,
            axes=axes,
            inputs=converted(problem.inputs),
            outputs=converted(problem.outputs),
            constraints=[f"{axis} == {size}" for axis, size in formulas.items()],
            reference=standalone.source(problem.reference),
        )
        self.contents[f"definitions/{self.op_type}/{self.name}.json"] = _document(definition)
        self._add_lines(f"workloads/{self.op_type}", [trace.Trace(self.name, w) for w in self.workloads.values()])

    def add_solution(self, solution: Solution, results: list[Result]) -> None:
        folder, author = Path(solution.folder), trace.safe_name(solution.author)
        name, place = f"{self.name}__{trace.safe_name(solution.name)}", f"{author}/{self.op_type}"
        while any(path.endswith(f"/{name}.json") for path in self.contents):
            name += "_"
        if standalone.plans(entry_file(folder)):
            self.notes.append(f"{solution.name} is left out: the format has no untimed step for its `make_run`")
            return
        try:
            texts = {path: content.decode("utf-8-sig") for path, content in copying.files_of(folder).items()}
        except UnicodeError:
            self.notes.append(f"{solution.name} is left out: it has a file that is not UTF-8 text")
            return
        language = "triton" if "triton" in solution.requires else "python"
        build = trace.Build(
            language=language, target_hardware=["LOCAL"], entry_point="run.py::run", destination_passing_style=False
        )
        sources = [trace.SourceFile(path, text or "\n") for path, text in texts.items()]
        record = trace.Solution(
            name=name,
            definition=self.name,
            author=author,
            description=solution.description or None,
            spec=build,
            sources=sources,
        )
        self.contents[f"solutions/{place}/{self.name}/{name}.json"] = _document(record)
        # The format has no status for a skip, or for a pass without a time.
        known = [r for r in results if r.workload in self.workloads and (r.failed or r.latency_us)]
        self._add_lines(
            f"traces/{place}", [trace.Trace(self.name, self.workloads[r.workload], name, _evaluation(r)) for r in known]
        )

    def _add_lines(self, folder: str, traces: list[trace.Trace]) -> None:
        if traces:
            path = f"{folder}/{self.name}.jsonl"
            self.contents[path] = (
                str(self.contents.get(path, "")) + msgspec.json.Encoder().encode_lines(traces).decode()
            )


def _document(record: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record)) + b"\n"


def _evaluation(result: Result) -> dict[str, Any]:
    status = "PASSED"
    if result.failure:
        status = _STATUSES.get(
            result.failure.code, "INCORRECT_NUMERICAL" if result.status == "incorrect" else "RUNTIME_ERROR"
        )
    found: dict[str, Any] = {
        "status": status,
        "environment": {"hardware": result.hardware, "libs": result.versions},
        "timestamp": result.created,
        "log": f"{result.reason}\n{_METHOD}".strip(),
    }
    if status in ("PASSED", "INCORRECT_NUMERICAL"):
        draws = result.draws
        found["correctness"] = {"extra": draws and {"draws": draws.count, "detectable_bias": draws.detectable_bias}}
    if result.latency_us:
        found["performance"] = {"latency_ms": result.latency_us / 1000}
    return found
