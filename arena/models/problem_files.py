"""The definition, reference and recordings of a captured module."""

import math
import pprint
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
import yaml
from torch import Tensor, nn

from arena.models import calls, recorder, stopwatch, tracing
from arena.models.calls import Tensors
from arena.outcomes.errors import UsageError
from arena.tensors.dtypes import dtype_name, numbers
from arena.tensors.inputs import duplicate, raw
from arena.tensors.strides import restrided

MOST_TIMED, MOST_CHECKED, MOST_RECORDED = 6, 12, 12

_REFERENCE = '''"""The forward of {module}, traced. Its weights are among the inputs."""

from math import inf, nan

import torch

aten = torch.ops.aten


{run}

# For each input: its dtype, its sizes, and the mean, deviation, least and largest of the values that were seen.
INPUTS = {inputs}


def make_inputs(rng, **workload):
    made = {{}}
    for name, (dtype, sizes, (mean, deviation, least, largest)) in INPUTS.items():
        shape = [workload.get(size, size) for size in sizes]
        strides = workload.get(f"{{name}}_strides") or torch.empty(shape, device="meta").stride()
        count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
        if dtype.is_floating_point or dtype.is_complex:
            values = mean + deviation * torch.randn(count, generator=rng, dtype=dtype if dtype.is_complex else None)
            values = values.abs() if least >= 0 and not dtype.is_complex else values
        else:
            values = torch.randint(least, largest + 1, (count,), generator=rng)
        made[name] = values.to(dtype).as_strided(shape, strides)
    return made


# For arena.apply: the modules, their arguments and result with "@name" for each tensor, and each weight's path.
CAPTURED = {captured}
'''


class Form(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # None if it is contiguous

    @classmethod
    def of(cls, tensor: Tensor) -> "Form":
        return cls(tensor.dtype, tuple(tensor.shape), None if tensor.is_contiguous() else tensor.stride())


@dataclass
class Shape:
    """Calls whose tensors have the same forms. The module and the arguments are the first one's."""

    module: nn.Module
    pattern: dict[str, Any]
    paths: dict[str, str]  # of the weights, by input
    forms: dict[str, Form]
    arguments: Tensors
    device: torch.device
    spans: list[stopwatch.Span] = field(default_factory=list)

    @cached_property
    def ms(self) -> float:
        return stopwatch.steady_total([span.ms for span in self.spans] or [0])

    @property
    def kind(self) -> Any:
        """What all workloads of one problem share."""
        return type(self.module), repr(self.pattern), *((n, f.dtype, len(f.shape)) for n, f in self.forms.items())

    def inputs(self) -> Tensors:
        weights = calls.weights_of(self.module)
        given = {name: restrided(x, x.stride(), device=self.device) for name, x in self.arguments.items()}
        return given | {name: weights[path].detach() for name, path in self.paths.items()}

    def outcome(self) -> tuple[Any, Tensors, list[str]]:
        """The pattern of its result, the outputs, and the inputs that it changes."""
        before, outputs = self.inputs(), Tensors()
        after = {name: duplicate(value) for name, value in before.items()}
        with torch.no_grad():
            pattern = calls.pattern_of(
                "output", calls.forward_with(self.module, self.pattern, self.paths, after), outputs
            )
        changed = [name for name in before if not torch.equal(raw(before[name]), raw(after[name]))]
        return pattern, {name: output.to("meta") for name, output in outputs.items()}, changed


def of(name: str, seen: list[Shape], target: Any, max_bytes: int) -> tuple[dict[str, str | bytes], int]:
    """For the kind of call that took the most time. With the number of calls that it covers."""
    kinds = defaultdict(list)
    for shape in sorted(seen, key=lambda shape: -shape.ms):
        kinds[shape.kind].append(shape)
    shapes = max(kinds.values(), key=lambda kind: sum(shape.ms for shape in kind))
    first = shapes[0]
    result, _, changed = first.outcome()
    if weights := [first.paths[own] for own in changed if own in first.paths]:
        raise UsageError(f"a call changes its {weights[0]}; if the model is training, call eval() first")
    source = tracing.source_of_run(first.module, first.pattern, first.paths, _example(shapes))
    exec(source, scope := dict[str, Any](torch=torch, aten=torch.ops.aten, inf=math.inf, nan=math.nan))

    def is_traced_right(shape: Shape) -> bool:
        return tracing.agrees(scope["run"], shape.module, shape.pattern, shape.paths, shape.inputs())

    shapes = list(filter(is_traced_right, shapes))
    if not shapes:
        raise UsageError("its trace gives other values than it does. If it draws at random, call eval() first")
    # Axes may depend on each other, or the forward on a size. Then only the shapes that were seen are judged.
    first, probes = shapes[0], list(_probes(shapes))
    probes = probes if all(map(is_traced_right, probes)) else []
    axes, outputs = _Axes(shapes + probes), [shape.outcome()[1] for shape in shapes + probes]
    sizes = {own: axes.of_input(own) for own in first.forms}
    module = calls.class_name(first.module)
    definition = _definition(module, shapes, axes, sizes, outputs, changed)
    if not probes:
        definition.pop("drawn", None)
    described = {own: (x.dtype, sizes[own], _spread(x)) for own, x in first.inputs().items()}
    is_named = isinstance(target, str) and target not in (module, type(first.module).__name__)
    captured = {"class": module, "names": target if is_named else "*", "arguments": first.pattern, "result": result}
    facts = {"inputs": described, "captured": captured | {"weights": first.paths}}
    shown = {key: pprint.pformat(value, width=110, sort_dicts=False) for key, value in facts.items()}
    contents: dict[str, str | bytes] = {
        f"definitions/{name}.yaml": yaml.safe_dump(definition, sort_keys=False, default_flow_style=False, width=120),
        f"reference/{name}.py": _REFERENCE.format(module=module, run=source, **shown),
    }
    for number, shape in enumerate(shapes[:MOST_RECORDED]):
        max_bytes -= sum(math.prod(form.shape) * form.dtype.itemsize for form in shape.forms.values())
        if max_bytes >= 0 or not number:
            recorded = recorder.encoded(shape.inputs(), axes.values(number))
            contents[f"workloads/{name}/recorded-{number:03}.safetensors"] = recorded
    return contents, sum(len(shape.spans) for shape in shapes)


def _example(shapes: list[Shape]) -> Tensors:
    """The costliest call, with each size of 1 that varies made larger, since a trace would fix it."""
    example = shapes[0].inputs()
    for name, tensor in example.items():
        columns = zip(*(shape.forms[name].shape for shape in shapes), strict=True)
        sizes = [max(column) if column[0] == 1 else column[0] for column in columns]
        example[name] = tensor if list(tensor.shape) == sizes else tensor.new_zeros(sizes)
    return example


def _probes(shapes: list[Shape]) -> Iterator[Shape]:
    """The costliest call, with one axis at a time moved to the ends and the middle of its range."""
    first, axes = shapes[0], _Axes(shapes)
    sizes = {name: axes.of_input(name) for name in first.forms}
    of_weights = {size for name in first.paths for size in sizes[name]}
    for column, axis in axes.columns.items():
        least, most = max(min(column), 1), max(column)
        for size in () if axis in of_weights else {least, (least + most) // 2, most}:
            arguments = dict(first.arguments)
            for name, dimension in ((n, d) for n in arguments for d, own in enumerate(sizes[n]) if own == axis):
                arguments[name] = arguments[name].index_select(dimension, torch.arange(size) % max(column[0], 1))
            forms = first.forms | {name: Form.of(tensor) for name, tensor in arguments.items()}
            yield Shape(first.module, first.pattern, first.paths, forms, arguments, first.device)


class _Axes:
    """Sizes that differ between calls. Those that agree in every call are one axis."""

    def __init__(self, shapes: list[Shape]) -> None:
        self._shapes, self.columns = shapes, dict[tuple[int, ...], str]()

    def of_input(self, name: str) -> list[int | str]:
        rank = len(self._shapes[0].forms[name].shape)
        usual = [[], ["size"], ["rows", "width"], ["batch", "length", "width"]][rank] if rank < 4 else []
        sizes: list[int | str] = []
        for axis, column in enumerate(zip(*(shape.forms[name].shape for shape in self._shapes), strict=True)):
            if len(set(column)) > 1 and column not in self.columns:
                taken = {*self.columns.values(), *self._shapes[0].forms}
                wanted = usual[axis] if usual and usual[axis] not in taken else f"{name}_{axis}"
                self.columns[column] = calls.free_name(wanted, taken)
            sizes.append(self.columns.get(column, column[0]))
        return sizes

    def of_output(self, name: str, column: tuple[int, ...]) -> int | str:
        """A constant, an axis, or a product, sum or quotient of two such."""
        if len(set(column)) == 1 or column in self.columns:
            return self.columns.get(column, column[0])
        for one, axis in self.columns.items():
            constants = {column[0] // max(one[0], 1), one[0] // max(column[0], 1), abs(column[0] - one[0])} - {0}
            for other, operand in [*self.columns.items(), *(((n,) * len(one), str(n)) for n in constants)]:
                for sign, operation in _OPERATIONS.items():
                    if tuple(map(operation, one, other)) == column:
                        return f"{axis} {sign} {operand}"
        raise UsageError(f"a size of its {name} follows from its inputs' in no simple way; capture one shape alone")

    def values(self, number: int) -> dict[str, Any]:
        return {axis: column[number] for column, axis in self.columns.items()}


_OPERATIONS = {"*": int.__mul__, "+": int.__add__, "-": int.__sub__, "/": lambda a, b: a / b if b else None}


def _definition(
    module: str, shapes: list[Shape], axes: _Axes, sizes: dict[str, Any], outputs: list[Tensors], changed: list[str]
) -> dict[str, Any]:
    def spec(dtype: torch.dtype, own: Any) -> str:
        return f"{dtype_name(dtype)}[{', '.join(map(str, own))}]"

    def output_spec(name: str) -> str:
        columns = zip(*(own[name].shape for own in outputs), strict=True)
        return spec(outputs[0][name].dtype, [axes.of_output(name, column) for column in columns])

    first, workloads = shapes[0], {}
    for number, shape in enumerate(shapes):
        strides = {f"{name}_strides": list(form.strides) for name, form in shape.forms.items() if form.strides}
        label = "-".join(f"{axis}{size}" for axis, size in axes.values(number).items()) or "default"
        workloads[f"{label}-{number}" if label in workloads else label] = _Inline(axes.values(number) | strides)
    roles = dict.fromkeys(first.paths, "constant ") | dict.fromkeys(changed, "inplace ")
    overlapping = {name for shape in shapes for name, form in shape.forms.items() if 0 in (form.strides or ())}
    free = [name for name, x in first.arguments.items() if x.is_floating_point() and name not in overlapping]
    # A weight has only the sizes that were seen.
    of_weights = {size for name in first.paths for size in sizes[name]}
    ranges = {
        axis: {"any": sorted(set(column))} if axis in of_weights else f"{max(min(column), 1)}..{max(column)}"
        for column, axis in axes.columns.items()
    }
    listed = list(workloads.items())
    document = {
        "summary": f"The forward of {module}.",
        "values": f"Random, with the mean and spread that {module} met. The recordings hold real values.",
        "axes": dict.fromkeys(axes.columns.values()),
        "inputs": {name: roles.get(name, "") + spec(form.dtype, sizes[name]) for name, form in first.forms.items()},
        "outputs": {name: output_spec(name) for name in outputs[0]},
        "range": dict.fromkeys(free, "any"),
        "timed": dict(listed[:MOST_TIMED]),
        "check": dict(listed[MOST_TIMED:][:MOST_CHECKED]),
        "drawn": {"drawn": _Inline(ranges)} if ranges else {},
    }
    return {key: value for key, value in document.items() if value}


class _Inline(dict[str, Any]):
    """Is written on one line."""


yaml.SafeDumper.add_representer(
    _Inline, lambda dumper, value: dumper.represent_mapping("tag:yaml.org,2002:map", value.items(), flow_style=True)
)


def _spread(tensor: Tensor) -> tuple[float, ...]:
    """A weight that is one constant varies a little, so that a solution which ignores it fails."""
    values = numbers(tensor).flatten()[:: max(tensor.numel() >> 20, 1)]
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return (0, 0, int(tensor.min()), int(tensor.max())) if tensor.numel() else (0, 0, 0, 0)
    values = values.double()[values.isfinite()]
    if not len(values):
        return 0, 1, -1, 1
    mean, deviation = float(values.mean()), float(values.std(correction=0))
    least = float(values.min()) if values.any() else -1
    figures = mean, max(deviation, abs(mean) / 8) or 0.1, least, float(values.max())
    return tuple(float(f"{figure:.3g}") for figure in figures)
