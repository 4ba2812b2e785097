"""A problem and its workloads, read from a definition."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

from msgspec import Struct

from arena.describe import spec, yamlfile
from arena.describe.spec import Spec
from arena.errors import UsageError, unknown
from arena.result import Kind

MAX_WORKLOADS = 1000
MAX_INPUT_BYTES = 1 << 40
MAX_OUTPUT_BYTES = 1 << 31
MAX_CALLS = 1 << 16
MAX_RANKS = 8
CPU_INPUT_BYTES = 64 << 20  # larger workloads are left out on a CPU

KINDS: tuple[Kind, ...] = ("timed", "check", "extra")
OPTIONS = ("calls", "chained", "ranks", "tensors")  # keys of a workload that the arena itself reads


class Definition(Struct, kw_only=True):
    """The YAML file as it is written."""

    summary: str = ""
    description: str = ""
    axes: dict[str, Any] = {}
    sharded: str | None = None
    inputs: dict[str, Any]
    outputs: dict[str, Any] = {}
    timed: dict[str, Any] = {}
    check: dict[str, Any] = {}
    extra: dict[str, Any] = {}


class Workload(Struct, frozen=True):
    name: str
    kind: Kind
    values: dict[str, Any]  # axes, scalar inputs and arguments of make_inputs
    calls: int = 256  # the fewest calls that test a law
    chained: bool = False  # each call's inputs come from the reference's `advance`
    ranks: int = 1  # workers, which divide the sharded axis
    tensors: str | None = None  # a safetensors file, relative to the definition
    recorded: bool = False  # `tensors` and `values` are a whole call


class Problem(Struct, frozen=True):
    name: str
    file: str
    summary: str
    description: str
    axes: dict[str, int | None]
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]
    workloads: dict[str, Workload]
    settings: dict[str, int]
    sharded: str | None

    @property
    def reference(self) -> Path:
        return Path(self.file).parent.parent / "reference" / f"{self.name}.py"

    @property
    def keywords(self) -> list[str]:
        """The optional inputs at the end. They are passed by name, and only when given."""
        optional = takewhile(lambda name: "optional" in self.inputs[name].roles, reversed(self.inputs))
        return list(optional)[::-1]

    def inputs_with(self, role: str) -> list[str]:
        return [name for name, spec in self.inputs.items() if role in spec.roles]

    def input_bytes(self, workload: Workload) -> int:
        return sum(spec.least_bytes(workload.values) for spec in self.inputs.values() if "optional" not in spec.roles)

    def runs_on(self, hardware: str, workload: Workload) -> bool:
        return hardware != "cpu" or self.input_bytes(workload) <= CPU_INPUT_BYTES

    def select(self, names: list[str], extra: bool) -> list[Workload]:
        for name in names:
            if name not in self.workloads:
                raise UsageError(unknown("workload", name, self.workloads))
        return [
            workload
            for workload in self.workloads.values()
            if workload.name in names or (extra if workload.kind == "extra" else not names)
        ]


def load(file: Path, settings: Mapping[str, int]) -> Problem:
    """`settings` override axes in every workload."""
    written = yamlfile.read(file, Definition)
    axes: dict[str, int | None] = {}
    for name, default in written.axes.items():
        with _blaming(file, f"axes.{name}"):
            axes[name] = None if default is None else _size(yamlfile.literal(default))
    for name, value in settings.items():
        if name not in axes:
            raise UsageError(f"--set: {unknown('axis', name, axes)}")
        if type(value) is not int or not 0 < value <= MAX_INPUT_BYTES:
            raise UsageError(f"--set {name}: expected a whole number from 1 to 2^40, not {value!r}")
    inputs, outputs = _signature(file, written, axes)
    if written.sharded is not None and written.sharded not in axes:
        raise UsageError(f"{file}: sharded: {unknown('axis', written.sharded, axes)}")
    texts = written.summary, written.description
    problem = Problem(file.stem, str(file), *texts, axes, inputs, outputs, {}, dict(settings), written.sharded)
    count = sum(len(getattr(written, kind)) for kind in KINDS)
    if count > MAX_WORKLOADS:
        raise UsageError(f"{file}: {count} workloads, past the limit of {MAX_WORKLOADS}")
    if count == len(written.extra):
        raise UsageError(f"{file}: needs at least one workload under `timed` or `check`")
    for kind in KINDS:
        for name, entry in getattr(written, kind).items():
            with _blaming(file, f"{kind}.{name}"):
                problem.workloads[name] = _workload(problem, name, kind, entry)
    return problem


@contextmanager
def _blaming(file: Path | str, key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{file}: {key}: {error}") from None


def _size(value: Any) -> int:
    if type(value) not in (int, float) or not 0 <= value < 1 << 63 or value % 1:
        raise ValueError(f"expected a whole number, not {value!r}")
    return int(value)


def _signature(file: Path, written: Definition, axes: Mapping[str, Any]) -> tuple[dict[str, Spec], dict[str, Spec]]:
    sections: dict[str, dict[str, Spec]] = {"inputs": {}, "outputs": {}}
    inputs, outputs = sections.values()
    for section, specs in sections.items():
        for name, text in getattr(written, section).items():
            with _blaming(file, f"{section}.{name}"):
                if not name.isidentifier() or name in inputs:
                    raise ValueError("needs a Python name of its own")
                specs[name] = spec.parse(str(text))
    sizes = [*axes, *(name for name, parsed in inputs.items() if parsed.dtypes == ("int",))]
    for section, specs in sections.items():
        for name, parsed in specs.items():
            with _blaming(file, f"{section}.{name}"):
                for axis in parsed.names:
                    if axis not in sizes:
                        raise ValueError(unknown("axis", axis, sizes))
                if parsed.flag and parsed.flag not in inputs:
                    raise ValueError(unknown("input", parsed.flag, inputs))
                if specs is inputs and parsed.flag:
                    raise ValueError("`if` is for outputs; an input can be `optional`")
                if specs is outputs and (parsed.shape is None or parsed.roles or len(parsed.dtypes) > 1):
                    raise ValueError("an output is a tensor of one dtype, with no role")
    if not outputs and not any("inplace" in parsed.roles for parsed in inputs.values()):
        raise UsageError(f"{file}: needs an output, or an input marked `inplace`")
    return inputs, outputs


def _workload(problem: Problem, name: str, kind: Kind, entry: Any) -> Workload:
    if name in problem.workloads:
        raise ValueError(f"the name is taken under `{problem.workloads[name].kind}`")
    if not isinstance(entry, dict | None):
        raise ValueError("expected a mapping such as {batch_size: 8}")
    values = {axis: default for axis, default in problem.axes.items() if default is not None}
    for key, text in (entry or {}).items():
        with _blaming(problem.file, f"{kind}.{name}.{key}"):
            values[key] = _value(problem, key, text)
    options: dict[str, Any] = {key: values.pop(key) for key in OPTIONS if key in values}
    values |= problem.settings
    if (ranks := options.get("ranks", 1)) > 1:
        if kind == "timed" or problem.sharded not in values:
            raise ValueError("`ranks` needs an untimed workload, and a size for the definition's `sharded` axis")
        values[problem.sharded] += -values[problem.sharded] % ranks  # so that `--set` suits every workload
    for specs, limit in (problem.inputs, MAX_INPUT_BYTES), (problem.outputs, MAX_OUTPUT_BYTES):
        if sum(spec.least_bytes(values) for spec in specs.values()) > limit:
            what = "inputs" if specs is problem.inputs else "outputs"
            raise ValueError(f"its {what} are past the limit of {limit >> 30} GiB")
    return Workload(name, kind, values, **options)


def _value(problem: Problem, key: str, text: Any) -> Any:
    if key == "tensors":
        if not isinstance(text, str) or not (Path(problem.file).parent / text).is_file():
            raise ValueError(f"no file {text!r} beside the definition")
        return text
    value = yamlfile.literal(text)
    if most := {"calls": MAX_CALLS, "ranks": MAX_RANKS}.get(key):
        if not 0 < _size(value) <= most:
            raise ValueError(f"expected 1 to {most}")
        return _size(value)
    if key == "chained":
        return spec.parse("bool").scalar(value)
    if key in problem.inputs and problem.inputs[key].shape is None:
        return problem.inputs[key].scalar(value)
    return _size(value) if key in problem.axes else value
