"""A task of gpu-mode's reference-kernels becomes a problem's files. Finding its shapes runs its code, in a worker."""

import importlib
import pprint
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import torch
import torch.fx.experimental._config
import yaml
from msgspec import Struct
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_map_only

from arena.exchange import foreign, templates, trace
from arena.exchange.problems import definition_file
from arena.execute.loading import import_file
from arena.outcomes.errors import Fault
from arena.tensors.defaults import torch_defaults
from arena.tensors.dtypes import dtype_name

FILE = "task.yml"
NOTE = "its own check_implementation decides, on inputs from new seeds"
MODULES = "task", "utils", "reference"  # in the order in which they can import each other


class Source(Struct):
    name: str
    source: str


class Task(Struct):
    files: list[Source]
    description: str = ""
    tests: list[dict[str, Any]] = []
    benchmarks: list[dict[str, Any]] = []
    multi_gpu: bool = False


class _Case(NamedTuple):
    data: Any  # nested as the task has it, with names in place of tensors
    result: Any
    tensors: dict[str, Tensor]
    changed: set[str]


def read(file: Path) -> Task:
    try:
        task = msgspec.convert(yaml.safe_load(file.read_bytes()), Task)
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None
    if task.multi_gpu:
        raise ValueError("it needs several GPUs")
    if not task.tests + task.benchmarks:
        raise ValueError("it has no tests and no benchmarks")
    return task


def name_of(file: Path) -> str:
    """With its competition's, since several have a task of one name."""
    folder = file.resolve().parent
    return trace.safe_name(f"{folder.parent.name}_{folder.name.removesuffix('_py')}")


def sources(file: Path, task: Task, name: str) -> dict[str, bytes]:
    listed = {source.name: (file.parent / source.source).resolve() for source in task.files}
    found = {module: listed[f"{module}.py"] for module in MODULES if f"{module}.py" in listed}
    for path in found.values():
        if path.suffix != ".py" or not path.is_relative_to(file.resolve().parent.parent.parent):
            raise ValueError(f"{path} is no Python file of this set")
    if "reference" not in found:
        raise ValueError("it lists no reference.py")
    return {f"reference/source_{name}_{module}.py": path.read_bytes() for module, path in found.items()}


def convert(folder: str, name: str, task: Task) -> dict[str, str]:
    modules = [module for module in MODULES if Path(folder, f"source_{name}_{module}.py").exists()]
    for module in modules:
        sys.modules[module] = import_file(Path(folder, f"source_{name}_{module}.py"))
    reference, specs = importlib.import_module("reference"), task.tests + task.benchmarks
    if missing := [
        own for own in ("generate_input", "ref_kernel", "check_implementation") if not hasattr(reference, own)
    ]:
        raise Fault("error", "raised", f"its reference.py defines no {' and no '.join(missing)}")
    with torch_defaults(), torch.no_grad():
        cases = [_case(reference, arguments) for arguments in specs]

    types, sizes = _types(cases)
    changed = set().union(*(case.changed for case in cases))
    given = [own for own in types if own.startswith("data")]
    rare = [own for own in given if any(own not in case.tensors for case in cases)]
    inputs = {"case": "int"} | {own: "inplace " * (own in changed) + types[own] for own in given if own not in rare}
    inputs |= {own: "optional " + "inplace " * (own in changed) + types[own] for own in rare}
    outputs = {own: types[own] + _condition(own, rare, cases) for own in types if own not in given}
    workloads = [{"case": number} | own for number, own in enumerate(sizes)]
    document = {
        "summary": " ".join(task.description.strip().partition("\n\n")[0].split()),
        "description": task.description,
        "values": "The task's generate_input makes the inputs. `case` counts its tests, and then its benchmarks.",
        "axes": dict.fromkeys(axis for own in sizes for axis in own),
        "inputs": inputs,
        "outputs": outputs,
        "timed": {f"benchmark-{n}": own for n, own in enumerate(workloads[len(task.tests) :])},
        "check": {f"test-{n}": own for n, own in enumerate(workloads[: len(task.tests)])},
    }
    listed = [(arguments, case.data, case.result) for arguments, case in zip(specs, cases, strict=True)]
    text = templates.TASK.format(
        helpers=f"helpers_{name}",
        source=f"source_{name}",
        modules=modules,
        inputs=list(inputs),
        outputs={own: types[own].partition("[")[0] for own in outputs},
        cases=pprint.pformat(listed, width=110, compact=True, sort_dicts=False),
        changed=sorted(changed),
        parameters=", ".join(f"{own}=None" for own in outputs),
    )
    return definition_file(name, document) | {f"reference/{name}.py": text}


class _ShapesOnly(TorchDispatchMode):
    """Lets code that branches on values run on meta tensors. Sizes cannot depend on values, since the seed varies."""

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function is torch.ops.aten._local_scalar_dense.default and arguments[0].is_meta:
            return True if arguments[0].dtype == torch.bool else 1
        with suppress(NotImplementedError):
            return function(*arguments, **options or {})
        # It has no meta kernel.
        zeros = tree_map_only(Tensor, lambda tensor: torch.zeros_like(tensor, device="cpu"), arguments)
        return tree_map_only(Tensor, lambda tensor: tensor.to("meta"), function(*zeros, **options or {}))


def _case(reference: Any, arguments: dict[str, Any]) -> _Case:
    """Without values where its code allows that, since a benchmark's inputs may take gigabytes."""
    masks_keep_all = torch.fx.experimental._config.patch(meta_nonzero_assume_all_nonzero=True)  # type: ignore[attr-defined]
    with suppress(RuntimeError, TypeError, IndexError, ValueError), masks_keep_all, _ShapesOnly():
        return _traced(reference, arguments, "meta")
    return _traced(reference, arguments, "cpu")


def _traced(reference: Any, arguments: dict[str, Any], device: str) -> _Case:
    with foreign.on_device(torch.device(device)), torch.device(device):
        data = reference.generate_input(**arguments)
        data_tree, inputs = _with_names("data", data)
        versions = {name: tensor._version for name, tensor in inputs.items()}
        result_tree, outputs = _with_names("output", reference.ref_kernel(data))
    changed = {name for name, tensor in inputs.items() if tensor._version != versions[name]}
    if isinstance(data, tuple) and (unused := _unused_last(data, outputs)):
        changed.add(unused)
    return _Case(data_tree, result_tree, {name: x.to("meta") for name, x in (inputs | outputs).items()}, changed)


def _unused_last(data: tuple[Any, ...], outputs: dict[str, Tensor]) -> str | None:
    """Many tasks end their data with a buffer for the result. A solution may fill it though the reference does not."""
    fits = isinstance(data[-1], Tensor) and any(data[-1].numel() == output.numel() for output in outputs.values())
    return f"data_{len(data) - 1}" if fits and data[1:] else None


def _with_names(prefix: str, tree: Any) -> tuple[Any, dict[str, Tensor]]:
    leaves, layout = tree_flatten_with_path(tuple(tree) if isinstance(tree, tuple) else tree)  # not a named one
    names = [re.sub(r"\W+", "_", prefix + keystr(path)).strip("_") for path, _ in leaves]
    named = dict(zip(names, (leaf for _, leaf in leaves), strict=True))
    for leaf in named.values():
        if not isinstance(leaf, Tensor | int | float | str | None):
            raise Fault("error", "raised", f"its {prefix} holds a {type(leaf).__name__}, which is no tensor or number")
    tensors = {name: leaf for name, leaf in named.items() if isinstance(leaf, Tensor)}
    return layout.unflatten([f"@{name}" if name in tensors else leaf for name, leaf in named.items()]), tensors


def _types(cases: list[_Case]) -> tuple[dict[str, str], list[dict[str, Any]]]:
    """Each tensor's type, and each case's axes and dtypes. Dimensions that agree in every case share an axis."""
    types, axes, values = {}, dict[tuple[Any, ...], str](), [dict[str, Any]() for _ in cases]
    for name in dict.fromkeys(name for case in cases for name in case.tensors):
        tensors = [case.tensors.get(name) for case in cases]
        present = [tensor for tensor in tensors if tensor is not None]
        dtypes = list(dict.fromkeys(dtype_name(tensor.dtype) for tensor in present))
        if len({tensor.ndim for tensor in present}) > 1:
            raise Fault("error", "raised", f"its {name} has more axes in some cases than in others")
        shape = []
        for dimension in range(present[0].ndim):
            column = tuple(None if tensor is None else tensor.shape[dimension] for tensor in tensors)
            is_fixed = len(set(column) - {None}) == 1
            shape.append(str(present[0].shape[dimension]) if is_fixed else axes.setdefault(column, f"n{len(axes)}"))
        types[name] = f"{'|'.join(dtypes)}[{', '.join(shape)}]"
    for column, axis in axes.items():
        for own, size in zip(values, column, strict=True):
            own[axis] = size or 0
    return types, values


def _condition(output: str, rare: list[str], cases: list[_Case]) -> str:
    """For an output that only some cases have: an input that just those have too."""
    if all(output in case.tensors for case in cases):
        return ""
    for name in rare:
        if all((name in case.tensors) == (output in case.tensors) for case in cases):
            return f" if {name} is given"
    raise Fault("error", "raised", f"only some of its cases return {output}")
