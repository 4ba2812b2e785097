"""A workload's input sets. The judge and the worker each make them from the seed."""

import hashlib
import inspect
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from arena.outcomes.errors import UsageError, unknown
from arena.tensors import dtypes, hard_inputs
from arena.tensors.defaults import torch_defaults
from arena.tensors.pieces import Piece
from arena.tensors.strides import as_recorded
from arena.workspace import recording, sizes
from arena.workspace.problem import OPTIONS, Problem, Workload
from arena.workspace.spec import Spec

Inputs = dict[str, Any]


class Group(NamedTuple):
    """A worker's place in the default torch.distributed group. The judge sees the inputs whole, as rank 0 of 1."""

    rank: int = 0
    size: int = 1


WHOLE = Group()


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1


def call(problem: Problem, function: Callable[..., Any], inputs: Inputs) -> Any:
    keywords = problem.keywords
    named = {name: inputs[name] for name in keywords if inputs[name] is not None}
    return function(*(inputs[name] for name in problem.inputs if name not in keywords), **named)


def raw(tensor: Tensor) -> Tensor:
    """The whole storage as integers, padding included: NaN then equals itself."""
    storage = tensor.untyped_storage()
    dtype = next(dtype for dtype in (torch.int64, torch.int32, torch.uint8) if storage.nbytes() % dtype.itemsize == 0)
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(storage)


def duplicate(value: Any) -> Any:
    """A copy that keeps strides and padding, which `clone` drops."""
    return on_storage(value, value.untyped_storage().clone()) if isinstance(value, Tensor) else value


def on_storage(like: Tensor, storage: torch.UntypedStorage) -> Tensor:
    placed = dtypes.bits(like).new_empty(0).set_(storage, like.storage_offset(), like.shape, like.stride())
    return placed.view(like.dtype) if placed.dtype != like.dtype else placed


def seeded(problem: Problem, inputs: Inputs, seed: int, on_device: bool = False) -> Inputs:
    """A call's own seeds. A CUDA graph would freeze a Python integer, so it gets a tensor."""
    found = dict(inputs)
    for name in problem.inputs_with("seed"):
        if isinstance(inputs[name], Tensor):
            found[name] = duplicate(inputs[name])
            dtypes.bits(found[name]).add_(seed)
        elif inputs[name] is not None:
            found[name] = torch.tensor(seed, device="cuda") if on_device else seed
    return found


def fingerprint(inputs: Inputs) -> int:
    return derive_seed([int(raw(value).sum()) for value in inputs.values() if isinstance(value, Tensor)])


def dtype_and_shape(tensor: Tensor) -> str:
    return f"{dtypes.dtype_name(tensor.dtype)}{list(tensor.shape)}"


def layout(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.dtype, value.shape, value.stride(), value.storage_offset(), value.untyped_storage().nbytes()


def check_arguments(problem: Problem, reference: ModuleType, workload: Workload) -> None:
    """Refuses a workload with a key that nothing reads, or without one that is needed."""
    if workload.recorded:
        return
    where = f"{problem.file}: {workload.section}.{workload.name}"
    parameters, keys = _parameters(reference), list(workload.values)
    if workload.ranges:
        keys += [*workload.ranges.values, *workload.ranges.varying, *workload.ranges.derived]
    known = [*parameters, *problem.axes, *(name for name, spec in problem.inputs.items() if spec.shape is None)]
    known += [name for name, spec in problem.inputs.items() if len(spec.dtypes) > 1]
    for key in keys:
        if key not in known and not _takes_anything(parameters):
            raise UsageError(f"{where}: {unknown('key', key, [*known, *OPTIONS])}")
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD and name not in keys:
            raise UsageError(f"{where}: needs a value for {name!r}")
    if workload.chained and not hasattr(reference, "advance"):
        raise UsageError(f"{where}: is chained, but the reference has no `advance`")


class InputSets:
    """Numbered sets of one layout. They share their constant inputs and differ in the rest. Those below 0 are hard."""

    def __init__(
        self, problem: Problem, reference: ModuleType, workload: Workload, seed: int, device: str, group: Group = WHOLE
    ) -> None:
        self.problem, self.reference, self.workload, self.seed = problem, reference, workload, seed
        self.device, self.group = torch.device(device), group
        self._made_by_default: set[str] = set()
        self.first = self._generate(0)
        for name, value in self.first.items():
            if isinstance(value, Tensor) and value.device.type != self.device.type:
                raise ValueError(f"{name} must be a tensor on {self.device}")
        known = dict(workload.values)
        if problem.sharded and group.size > 1:
            known[problem.sharded] //= group.size
        if workload.rows:  # the inputs tell their new sizes
            shown = {size for spec in problem.inputs.values() for size in spec.shape or ()}
            known = {key: value for key, value in known.items() if key not in shown}
            known[str(problem.independent)] = len(workload.rows)
        self.sizes = bind_axes(problem, self.first, known)
        self.outputs: dict[str, tuple[torch.dtype, tuple[int, ...]]] = {}
        for name, spec in problem.outputs.items():
            if spec.exists(self.first):
                dtype = self.first[spec.follows].dtype if spec.follows else getattr(torch, spec.dtypes[0])
                self.outputs[name] = dtype, self._shape(name, spec.among(self.first), self.sizes)
        self.returned = list(self.outputs)
        for name in problem.inputs_with("inplace"):
            if self.first[name] is not None:
                self.outputs[name] = self.first[name].dtype, tuple(self.first[name].shape)
        self.output_bytes = sum(dtype.itemsize * math.prod(shape) for dtype, shape in self.outputs.values())

    def forms(self, piece: Piece) -> dict[str, tuple[torch.dtype, tuple[int, ...]]]:
        """The dtype and shape of that piece of each output."""
        return {name: (dtype, piece.shape(shape)) for name, (dtype, shape) in self.outputs.items()}

    @cached_property
    def hard(self) -> list[hard_inputs.HardSet]:
        """Only the author knows what values the reference's own inputs may have, so those need a stated range."""
        free = (self._made_by_default | self.problem.bounds.keys()) - set(self.problem.inputs_with("constant"))
        tensors = {name: value for name, value in self.first.items() if name in free and isinstance(value, Tensor)}
        return hard_inputs.hard_sets({n: x for n, x in tensors.items() if x.dtype in hard_inputs.FILLABLE})

    def owners(self) -> dict[str, str]:
        """For each tensor, the first that it is another part of one storage with, or else itself."""
        firsts: dict[int, str] = {}
        found = {name: name for name, value in self.first.items() if isinstance(value, Tensor)}
        for name in found:
            if name not in self.problem.inputs_with("inplace"):
                first = firsts.setdefault(self.first[name].untyped_storage().data_ptr(), name)
                found[name] = first if self.first[name].data_ptr() != self.first[first].data_ptr() else name
        return found

    def make(self, number: int) -> Inputs:
        if number == 0:
            return self.first
        inputs = self._generate(number) | {name: self.first[name] for name in self.problem.inputs_with("constant")}
        for name, value in inputs.items():
            if layout(value) != layout(self.first[name]) and not self._may_vary(name, value):
                raise ValueError(f"{name} must keep its shape and strides, or its scalar value, whatever the seed")
        return inputs

    def _may_vary(self, name: str, value: Any) -> bool:
        """A number may, if no output's dtype or shape depends on it."""
        flags = {spec.flag for spec in self.problem.outputs.values()}
        free = name not in flags and not self.problem.is_size(name) and not isinstance(value, Tensor)
        return free and bool(self.workload.variants) and self.problem.inputs[name].shape is None

    def _generate(self, number: int) -> Inputs:
        rng = torch.Generator(self.device).manual_seed(derive_seed(self.seed, self.workload.name, number))
        values = self.workload.values_of(number)
        given = {name: value for name, value in values.items() if name in self.problem.inputs}
        chosen = {name: given.pop(name) for name in list(given) if given[name] in self.problem.inputs[name].dtypes}
        with self.device, torch_defaults():
            if hasattr(self.reference, "make_inputs") and not self.workload.recorded:
                wanted = _parameters(self.reference)
                arguments = values if _takes_anything(wanted) else {k: v for k, v in values.items() if k in wanted}
                given |= self.reference.make_inputs(rng, **arguments)
            if self.workload.tensors:
                given |= load_file(Path(self.problem.file).parent / self.workload.tensors, str(self.device))
            if self.workload.recorded and self.workload.tensors:
                given |= as_recorded(given, recording.read(Path(self.workload.tensors)))
            for name in given.keys() - self.problem.inputs.keys():
                raise ValueError(unknown("input", name, self.problem.inputs))
            specs = self.problem.inputs.items()
            inputs: Inputs = {}
            for name, spec in specs:
                followed = getattr(inputs.get(spec.follows or ""), "dtype", None)
                dtype = followed or getattr(torch, chosen.get(name, spec.dtypes[0]), None)
                inputs[name] = given[name] if name in given else self._default(name, spec, dtype, rng)
            self._made_by_default = inputs.keys() - given.keys()
            for name in self.hard[-1 - number].names if number < 0 else ():
                bounds, inputs[name] = self.problem.bounds.get(name, (-math.inf, math.inf)), duplicate(inputs[name])
                hard_inputs.fill(inputs[name], self.hard[-1 - number].pattern, rng, bounds)
            if self.workload.rows:
                inputs |= self._part(inputs, torch.tensor(self.workload.rows))
            return {name: self._shard(spec, inputs[name]) for name, spec in specs}

    def _part(self, inputs: Inputs, rows: Tensor) -> Inputs:
        if hasattr(self.reference, "select"):
            return self.reference.select(inputs, rows)
        dimensions = {name: spec.dimension(self.problem.independent) for name, spec in self.problem.inputs.items()}
        cut = {name: along for name, along in dimensions.items() if along is not None and inputs[name] is not None}
        return {name: _rows_of(inputs[name], along, rows) for name, along in cut.items()}

    def _shard(self, spec: Spec, value: Any) -> Any:
        """A view, so that the fingerprint stays that of the whole."""
        if self.group.size == 1:
            return value
        if spec.dtypes == ("group",):
            return self.group
        dimension = spec.dimension(self.problem.sharded)
        return value if dimension is None or value is None else value.chunk(self.group.size, dimension)[self.group.rank]

    def _default(self, name: str, spec: Spec, dtype: Any, rng: torch.Generator) -> Any:
        if "optional" in spec.roles:
            return None
        if spec.shape is None:
            if "seed" in spec.roles:
                return 0
            raise UsageError(
                f"{self.problem.file}: {self.workload.kind}.{self.workload.name}: needs a value for {name!r}"
            )
        shape = self._shape(name, spec, self.workload.values)
        if name in self.problem.bounds:
            return hard_inputs.ordinary(shape, dtype, rng, self.problem.bounds[name])
        limit = (1 << 8 * dtype.itemsize - 2) - 1 if "seed" in spec.roles else 128
        return dtypes.random(shape, dtype, rng, limit)

    def _shape(self, name: str, spec: Spec, known: Mapping[str, Any]) -> tuple[int, ...]:
        for axis in spec.names:
            if known.get(axis) is None:
                where = f"{self.problem.file}: {self.workload.kind}.{self.workload.name}"
                raise UsageError(f"{where}: needs a value for {axis!r}, a size of {name}")
        return spec.sizes(known)


def bind_axes(problem: Problem, inputs: Inputs, known: Mapping[str, Any]) -> dict[str, Any]:
    """Checks the inputs against the definition, and reads from them the axes that are not known."""
    axes = {**known, **inputs}
    specs = {name: spec.among(inputs) for name, spec in problem.inputs.items()}
    given = {name: s for name, s in specs.items() if inputs[name] is not None or "optional" not in s.roles}
    for name, spec in given.items():
        if spec.shape is None:
            spec.scalar(inputs[name])
        elif not isinstance(inputs[name], Tensor):
            raise ValueError(f"{name} must be a tensor")
    shown = [pair for name, s in given.items() if s.shape for pair in zip(s.shape, inputs[name].shape, strict=False)]
    for text, size in sorted(shown, key=lambda pair: len(sizes.names(pair[0]))):
        axes |= sizes.solved(text, size, axes)
    for name, spec in given.items():
        if spec.shape is not None:
            dtype, shape = dtypes.dtype_name(inputs[name].dtype), tuple(inputs[name].shape)
            fits = inputs[name].dtype == inputs[spec.follows].dtype if spec.follows else dtype in spec.dtypes
            if not fits or set(spec.names) - axes.keys() or shape != spec.sizes(axes):
                raise ValueError(f"{name} is {dtype_and_shape(inputs[name])}, but the definition says {spec}")
    return axes


def _rows_of(tensor: Tensor, dimension: int, rows: Tensor) -> Tensor:
    return dtypes.bits(tensor).index_select(dimension, rows).view(tensor.dtype)


def _parameters(reference: ModuleType) -> dict[str, inspect.Parameter]:
    if not hasattr(reference, "make_inputs"):
        return {}
    return dict(list(inspect.signature(reference.make_inputs).parameters.items())[1:])


def _takes_anything(parameters: Mapping[str, inspect.Parameter]) -> bool:
    return any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
