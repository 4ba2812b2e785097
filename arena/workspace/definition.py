"""Reads a problem from its YAML definition."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from arena.outcomes.errors import UsageError, unknown
from arena.outcomes.result import Kind, Settings
from arena.workspace import ranges, settings, sizes, spec, yamlfile
from arena.workspace.problem import (
    MAX_CALLS,
    MAX_INPUT_BYTES,
    MAX_OUTPUT_BYTES,
    MAX_RANKS,
    MAX_WORKLOADS,
    OPTIONS,
    SECTIONS,
    Grid,
    Problem,
    Ranges,
    Tolerance,
    Workload,
)
from arena.workspace.spec import Spec


class Definition(Struct, kw_only=True):
    """The YAML file as it is written."""

    summary: str = ""
    description: str = ""
    values: str = ""
    axes: dict[str, Any] = {}
    sharded: str | None = None
    independent: str | None = None
    own_kernel: bool = False
    inputs: dict[str, Any]
    outputs: dict[str, Any] = {}
    range: dict[str, Any] = {}
    tolerance: dict[str, Any] = {}
    timed: dict[str, Any] = {}
    check: dict[str, Any] = {}
    drawn: dict[str, Any] = {}
    extra: dict[str, Any] = {}
    grids: dict[str, dict[str, Any]] = {}


def load(file: Path, overrides: Mapping[str, Any]) -> Problem:
    """`overrides` replace the values of every workload."""
    written = yamlfile.read(file, Definition)
    plain = _problem(file, written, {})
    return _problem(file, written, settings.checked(plain, overrides)) if overrides else plain


def _problem(file: Path, written: Definition, overrides: Settings) -> Problem:
    axes: dict[str, int | None] = {}
    for name, default in written.axes.items():
        with _blaming(file, f"axes.{name}"):
            axes[name] = None if default is None else _axis_size(yamlfile.literal(default))
    inputs, outputs = _read_specs(file, written, axes)
    for key, axis in ("sharded", written.sharded), ("independent", written.independent):
        if axis is not None and axis not in axes:
            raise UsageError(f"{file}: {key}: {unknown('axis', axis, axes)}")
    problem = Problem(
        name=file.stem,
        file=str(file),
        summary=written.summary,
        description=written.description,
        axes=axes,
        inputs=inputs,
        outputs=outputs,
        workloads={},
        settings=overrides,
        sharded=written.sharded,
        independent=written.independent,
        tolerances={},
        values=written.values,
        grids={},
        bounds={},
        needs_own_kernel=written.own_kernel,
    )
    count = sum(len(getattr(written, section)) for section in SECTIONS)
    if count > MAX_WORKLOADS:
        raise UsageError(f"{file}: {count} workloads, past the limit of {MAX_WORKLOADS}")
    if not (written.timed or written.check):
        raise UsageError(f"{file}: needs at least one workload under `timed` or `check`")
    for section in SECTIONS:
        for name, entry in getattr(written, section).items():
            with _blaming(file, f"{section}.{name}"):
                if name in problem.workloads:
                    raise ValueError(f"the name is taken under `{problem.workloads[name].section}`")
                if not isinstance(entry, dict | None):
                    raise ValueError("expected a mapping such as {batch_size: 8}")
                read = _family if section == "drawn" else _workload
                problem.workloads[name] = read(problem, section, name, entry or {})
    for name, text in written.range.items():
        with _blaming(file, f"range.{name}"):
            problem.bounds[name] = spec.bounds(name, str(text), inputs)
    with _blaming(file, "tolerance"):
        problem.tolerances.update(_tolerances(written.tolerance, problem))
    for name, entry in written.grids.items():
        with _blaming(file, f"grids.{name}"):
            problem.grids[name] = _grid(entry)
    return problem


def _grid(entry: dict[str, Any]) -> Grid:
    listed = {key: value if isinstance(value, list) else [value] for key, value in entry.items()}
    workloads = listed.pop("workload", [])
    if not listed:
        raise ValueError("expected a mapping such as {workload: b8, batch_size: [1, 2, 4]}")
    return msgspec.convert({"workloads": workloads, "settings": yamlfile.literal(listed)}, Grid)


@contextmanager
def _blaming(file: Path | str, key: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{file}: {key}: {error}") from None


def _axis_size(value: Any) -> int:
    if type(value) not in (int, float) or not 0 <= value < 1 << 63 or value % 1:
        raise ValueError(f"expected a whole number, not {value!r}")
    return int(value)


def _read_specs(file: Path, written: Definition, axes: Mapping[str, Any]) -> tuple[dict[str, Spec], dict[str, Spec]]:
    sections: dict[str, dict[str, Spec]] = {"inputs": {}, "outputs": {}}
    inputs, outputs = sections.values()
    for section, specs in sections.items():
        for name, text in getattr(written, section).items():
            with _blaming(file, f"{section}.{name}"):
                if not name.isidentifier() or name in inputs:
                    raise ValueError("needs a Python name of its own")
                specs[name] = spec.parse(str(text), inputs)
    size_names = [*axes, *(name for name, parsed in inputs.items() if parsed.dtypes == ("int",))]
    for section, specs in sections.items():
        for name, parsed in specs.items():
            with _blaming(file, f"{section}.{name}"):
                for axis in parsed.names + [name for size in parsed.other_shape for name in sizes.names(size)]:
                    if axis not in size_names:
                        raise ValueError(unknown("axis", axis, size_names))
                if parsed.flag and parsed.flag not in inputs:
                    raise ValueError(unknown("input", parsed.flag, inputs))
                if parsed.companion and "optional" not in getattr(inputs.get(parsed.companion), "roles", ()):
                    raise ValueError(f"`with` needs the name of an optional input, and {parsed.companion} is none")
                if specs is inputs and parsed.flag:
                    raise ValueError("`if` is for outputs; an input can be `optional`")
                if specs is outputs and (parsed.shape is None or parsed.roles):
                    raise ValueError("an output is a tensor of one dtype, with no role")
                if specs is outputs and len(parsed.dtypes) > 1 and not parsed.follows:
                    raise ValueError("an output is a tensor of one dtype; `x.dtype[rows]` follows the input x")
    if not outputs and not any("inplace" in parsed.roles for parsed in inputs.values()):
        raise UsageError(f"{file}: needs an output, or an input marked `inplace`")
    return inputs, outputs


def _tolerances(written: dict[str, Any], problem: Problem) -> dict[str, Tolerance]:
    """One for all outputs, or one for each output or workload that is named."""
    outputs = [*problem.outputs, *problem.inputs_with("inplace")]
    if written and not any(isinstance(entry, dict) for entry in written.values()):
        written = dict.fromkeys(outputs, written)
    for name in written.keys() - {*outputs, *problem.workloads}:
        raise ValueError(unknown("output", name, [*outputs, *problem.workloads]))
    found = msgspec.convert(yamlfile.literal(written), dict[str, Tolerance])
    for name, tolerance in found.items():
        if not all(0 <= bound < math.inf for bound in msgspec.structs.astuple(tolerance) if bound is not None):
            raise ValueError(f"the bounds of {name} must be finite, and not negative")
        if tolerance.outliers >= 1:
            raise ValueError(f"the outliers of {name} are a share, below 1")
    return found


def _family(problem: Problem, section: str, name: str, entry: dict[str, Any]) -> Workload:
    entry = dict(entry)
    varying, work = entry.pop("varying", None) or {}, sizes.normalised(str(entry.pop("work", 0)))
    if not isinstance(varying, dict):
        raise ValueError("varying: expected a mapping such as {k: 1..50}")
    fixed, drawn, derived = {}, {}, {}
    for key, text in [*entry.items(), *varying.items()]:
        with _blaming(problem.file, f"drawn.{name}.{key}"):
            written = yamlfile.literal(text)
            if key in varying and (problem.is_size(key) or key in entry):
                raise ValueError("only what is no size, and has no other value, can be `varying`")
            if key in problem.settings:
                continue
            if not ranges.is_fixed(written):
                drawn[key] = _checked_range(problem, key, written, entry)
            elif problem.is_size(key) and isinstance(written, str):
                derived[key] = sizes.normalised(written)
            else:
                fixed[key] = text
            _require_varied(problem, key)
    family = _workload(problem, section, name, fixed)
    once = {key: written for key, written in drawn.items() if key not in varying}
    known = [*family.values, *once]
    for key, text in [*derived.items(), ("work", work)]:
        for missing in set(sizes.names(text)) - set(known):
            raise ValueError(f"{key}: {unknown('size', missing, known)}")
        known.append(key)
    return replace(family, ranges=Ranges(once, {key: drawn[key] for key in drawn if key in varying}, derived, work))


def _require_varied(problem: Problem, key: str) -> None:
    """Solutions may rely on an axis that has its default in every workload that ranks them."""
    default = problem.axes.get(key)
    if default is not None and all(w.values[key] == default for w in problem.workloads.values() if not w.ranges):
        raise ValueError(f"no timed or check workload varies this axis, so it keeps its default of {default}")


def _checked_range(problem: Problem, key: str, written: Any, entry: dict[str, Any]) -> Any:
    if key in OPTIONS:
        raise ValueError("it cannot be drawn")
    for alternative in ranges.alternatives(written):
        values = [alternative]
        if isinstance(alternative, ranges.Range):
            values = [alternative.low, alternative.high]
            if alternative.step != 1 and (key not in entry or not isinstance(written, str)):
                raise ValueError("`by` cannot stand in a choice, in a list or under `varying`")
            if isinstance(alternative.step, str) and alternative.step not in entry:
                raise ValueError(unknown("key", alternative.step, entry))
        for value in values:
            if problem.is_size(key) and (type(value) is not int or value < 0):
                raise ValueError(f"expected a whole number, not {value!r}")
            if key in problem.inputs and problem.inputs[key].shape is None:
                problem.inputs[key].scalar(value)
    return written


def _workload(problem: Problem, section: str, name: str, entry: dict[str, Any]) -> Workload:
    kind: Kind = "timed" if section == "timed" else "extra" if section == "extra" else "check"
    values: dict[str, Any] = {axis: default for axis, default in problem.axes.items() if default is not None}
    for key, text in entry.items():
        with _blaming(problem.file, f"{section}.{name}.{key}"):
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
    if section != "drawn":
        problem.require_whole_sizes(values)
    return Workload(name, kind, values, **options)


def _value(problem: Problem, key: str, text: Any) -> Any:
    if key == "tensors":
        if not isinstance(text, str) or not (Path(problem.file).parent / text).is_file():
            raise ValueError(f"no file {text!r} beside the definition")
        return text
    value = yamlfile.literal(text)
    if most := {"calls": MAX_CALLS, "ranks": MAX_RANKS}.get(key):
        if not 0 < _axis_size(value) <= most:
            raise ValueError(f"expected 1 to {most}")
        return _axis_size(value)
    if key == "chained":
        return spec.parse("bool").scalar(value)
    if key in problem.inputs and problem.inputs[key].shape is None:
        return problem.inputs[key].scalar(value)
    return _axis_size(value) if key in problem.axes else value
