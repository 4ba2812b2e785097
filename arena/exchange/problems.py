"""A Trace definition and its workloads become a problem's files."""

import ast
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from msgspec.structs import asdict

from arena import files
from arena.describe import definition, problem, standalone, yamlfile
from arena.describe.workspace import BUILTIN
from arena.exchange import templates, trace

Files = dict[str, str | bytes]


class Draft:
    """Gathers a problem in a folder of its own."""

    def __init__(self, source: trace.Definition, folder: Path) -> None:
        self.source, self.folder, self.name = source, folder, trace.safe_name(source.name)
        for axis in source.axes.keys() & {*problem.OPTIONS, "custom", "rng"}:
            raise ValueError(f"the axis {axis!r} has a name that the arena reserves")
        self.sampler = next((ours for ours in _samplers() if _has_signature(source, ours)), None)
        self.document: dict[str, Any]
        if self.sampler:
            self.document = asdict(yamlfile.read(Path(self.sampler.file), definition.Definition))
            self.axes = dict(zip(source.inputs["probs"].shape or (), self.document["axes"], strict=True))
            self.document |= {"timed": {}, "extra": {}}
            self._write(_copies(self.sampler.reference, self.name))
        elif source.op_type == "sampling":
            raise ValueError("it draws at random, and its signature is that of no sampler with an exact test")
        else:
            self.axes = {axis: axis for axis in source.axes}
            self.document = {"summary": (source.description or "").strip(), "axes": {}, "timed": {}}
            for section, specs in ("inputs", source.inputs), ("outputs", source.outputs):
                self.document[section] = {name: _spec(spec, section) for name, spec in specs.items()}
            self._write(self._reference())
        self.constants = {name: axis.value for name, axis in source.axes.items() if axis.value is not None}
        self.document["axes"] = {ours: self.constants.get(theirs) for theirs, ours in self.axes.items()}
        if self.sampler and not self.document["axes"]["vocab_size"]:  # the check workloads need one
            self.document["axes"]["vocab_size"] = self.sampler.axes["vocab_size"]

    def add(self, workload: trace.Workload, roots: Sequence[Path]) -> None:
        """`roots` are where its blobs may lie."""
        if workload.uuid in self.document["timed"] or workload.uuid in self.document.get("check", {}):
            raise ValueError("another workload has this name")
        sizes = self.constants | workload.axes
        for name, axis in self.source.axes.items():
            if axis.expression:
                sizes[name] = trace.evaluate(axis.expression, sizes)
            elif name not in sizes:
                raise ValueError(f"it has no value for the axis {name!r}")
        entry: dict[str, Any] = {ours: int(sizes.get(theirs, theirs)) for theirs, ours in self.axes.items()}
        entry = {axis: size for axis, size in entry.items() if size != self.document["axes"][axis]}
        tensors = {}
        for name, spec in self.source.inputs.items():
            given = workload.inputs.get(name, trace.Source("random"))
            if given.type == "custom" and self.source.custom_inputs_entrypoint and not self.sampler:
                entry["custom"] = True
            elif given.type == "scalar" and spec.shape is None and given.value is not None:
                entry[name] = given.value
            elif given.type == "safetensors":
                tensor = _blob(given, roots, spec.dtype, [int(sizes.get(axis, axis)) for axis in spec.shape or ()])
                if spec.shape is None:
                    entry[name] = tensor.item()
                else:
                    tensors[name] = tensor
            elif given.type != "random" or spec.shape is None:
                raise ValueError(f"its input {name!r} cannot be of type {given.type!r}")
            elif self.sampler and name == "probs":
                entry["rows"] = "flat"  # the format's rule: the softmax of normal values
        if tensors:
            from safetensors.torch import save

            entry["tensors"] = f"{self.name}/{len(self.document['timed'])}.safetensors"
            self._write({f"definitions/{entry['tensors']}": save(tensors)})
        self.document["timed"][workload.uuid] = entry

    def finish(self) -> None:
        if not self.document["timed"]:
            raise ValueError("it has no workload that could be imported")
        self._write(definition_file(self.name, self.document))

    def _write(self, contents: Files) -> None:
        files.create(self.folder, contents)

    def _reference(self) -> Files:
        """The original stays a sibling, so that its helpers are not taken for `cost` or `expect`."""
        source, module, function = self.source, f"source_{self.name}", self.source.custom_inputs_entrypoint
        ast.parse(source.reference, "its reference")
        if function and not function.isidentifier():
            raise ValueError(f"{function!r} is no function's name")
        outputs = {name: spec.dtype for name, spec in source.outputs.items()}
        wrapper = returning(outputs, (spec.shape for spec in source.inputs.values()))
        own = templates.CUSTOM_INPUTS if function else "from .{source} import run\n"
        return {
            f"reference/{module}.py": f"{source.reference}\n\n\nimport torch\n\n_entry = run{wrapper}",
            f"reference/{self.name}.py": own.format(source=module, function=function),
        }


def definition_file(name: str, document: dict[str, Any]) -> Files:
    written = {key: value for key, value in document.items() if value}
    text = yaml.safe_dump(written, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
    return {f"definitions/{name}.yaml": text}


def returning(dtypes: dict[str, str], input_shapes: Iterable[object]) -> str:
    outputs = ", ".join(f"{name!r}: torch.{dtype}" for name, dtype in dtypes.items())
    return templates.RETURNING.format(outputs=f"{{{outputs}}}", tensor=first_tensor(input_shapes))


def first_tensor(shapes: Iterable[object]) -> int:
    for number, shape in enumerate(shapes):
        if shape is not None:
            return number
    raise ValueError("it has no tensor among its inputs")


def _spec(spec: trace.TensorSpec, section: str) -> str:
    if spec.dtype not in (*trace.DTYPES, "float64"):
        raise ValueError(f"the dtype {spec.dtype} is not supported")
    if spec.shape is None and section == "inputs":
        return next(kind for kind in ("float", "int", "bool") if kind in spec.dtype)
    return f"{spec.dtype}[{', '.join(spec.shape or ())}]"


@cache
def _samplers() -> list[problem.Problem]:
    return [definition.load(BUILTIN / "definitions" / f"{name}.yaml", {}) for name in trace.SAMPLERS]


def _has_signature(source: trace.Definition, ours: problem.Problem) -> bool:
    theirs = [(spec.dtype, len(spec.shape or ())) for spec in (source.inputs | source.outputs).values()]
    own = [(spec.dtypes[0], len(spec.shape or ())) for spec in (ours.inputs | ours.outputs).values()]
    return list(source.inputs) == list(ours.inputs) and theirs == own


def _copies(reference: Path, name: str) -> Files:
    """Of a reference and its siblings, under names that belong to this problem alone."""
    copies: Files = {}
    for file in standalone.with_imports(reference):
        text = re.sub(r"(?m)^from \.(\w+) ", rf"from .source_{name}_\1 ", file.read_text(encoding="utf-8"))
        text = re.sub(r"(?m)^from \. import (\w+)$", rf"from . import source_{name}_\1 as \1", text)
        copies[f"reference/{name if file == reference else f'source_{name}_{file.stem}'}.py"] = text
    return copies


def _blob(given: trace.Source, roots: Sequence[Path], dtype: str, shape: list[int]) -> Any:
    from safetensors import SafetensorError, safe_open

    if not files.stays_inside(given.path or ""):
        raise ValueError(f"the path {given.path!r} leaves the set")
    file = next((file for root in roots if (file := root / str(given.path)).is_file()), None)
    if file is None:
        raise ValueError(f"{given.path} is missing")
    trace.refuse_lfs_pointer(file, str(given.path))
    try:
        with safe_open(file, "pt") as blob:
            tensor = blob.get_tensor(given.tensor_key or "")
    except SafetensorError as error:
        raise ValueError(f"{given.path}: {error}") from None
    if (str(tensor.dtype), list(tensor.shape)) != (f"torch.{dtype}", shape):
        raise ValueError(f"{given.path} holds {tensor.dtype}{list(tensor.shape)}, not {dtype}{shape}")
    return tensor.clone()
