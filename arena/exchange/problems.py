"""A Trace definition and its workloads become a problem's files."""

import ast
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from msgspec.structs import asdict

from arena.exchange import templates, trace, values
from arena.workspace import definition, files, problem, spec, standalone, yamlfile
from arena.workspace.catalog import BUILTIN

Files = Mapping[str, str | bytes]

MOST_WORKLOADS = 800  # more would not fit in a definition
WHOLE_ERROR = 0.5  # so that zeros fail where the values are smaller than a source's atol


class Draft:
    """Gathers a problem in a folder of its own."""

    def __init__(self, source: trace.Definition, folder: Path, from_sol: bool) -> None:
        self.source, self.folder, self.name = source, folder, trace.safe_name(source.name)
        for axis in source.axes.keys() & {*problem.OPTIONS, "custom", "rng"}:
            raise ValueError(f"the axis {axis!r} has a name that the arena reserves")
        self.sampler = next((ours for ours in _samplers() if _has_signature(source, ours)), None)
        self.document: dict[str, Any]
        self.from_sol, self.note = from_sol, "the format states no tolerance, so the arena's own applies"
        if self.sampler:
            self.document = asdict(yamlfile.read(Path(self.sampler.file), definition.Definition))
            self.axes = dict(zip(source.inputs["probs"].shape or (), self.document["axes"], strict=True))
            self.document |= {"timed": {}, "extra": {}, "grids": {}, "values": ""}
            self.note = "its draws get the arena's exact test, and its check workloads"
            self._write(_copies(self.sampler.reference, self.name))
        elif source.op_type == "sampling":
            raise ValueError("it draws at random, and its signature is that of no sampler with an exact test")
        else:
            entry = _entry_function(source)
            self.axes = {axis: axis for axis in source.axes}
            self.document = {"summary": (source.description or "").strip(), "axes": {}, "tolerance": {}, "timed": {}}
            for section, specs in ("inputs", source.inputs), ("outputs", source.outputs):
                self.document[section] = {name: _type_of_tensor(tensor, section) for name, tensor in specs.items()}
            self._write(self._reference(entry))
        self.constants = {name: axis.value for name, axis in source.axes.items() if axis.value is not None}
        self.document["axes"] = {ours: self.constants.get(theirs) for theirs, ours in self.axes.items()}
        if self.sampler and not self.document["axes"]["vocab_size"]:  # the check workloads need one
            self.document["axes"]["vocab_size"] = self.sampler.axes["vocab_size"]

    def add(self, workload: trace.Workload, roots: Sequence[Path]) -> None:
        """`roots` are where its blobs may lie."""
        if workload.uuid in self.document["timed"] or workload.uuid in self.document.get("check", {}):
            raise ValueError("another workload has this name")
        if len(self.document["timed"]) >= MOST_WORKLOADS:
            raise ValueError(f"past the limit of {MOST_WORKLOADS} workloads")
        sizes = self.constants | workload.axes
        for name, axis in self.source.axes.items():
            if axis.expression:
                sizes[name] = trace.evaluate(axis.expression, sizes)
            elif name not in sizes:
                raise ValueError(f"it has no value for the axis {name!r}")
        for text in [] if self.sampler else [*self.document["inputs"].values(), *self.document["outputs"].values()]:
            if spec.parse(text).least_bytes(sizes) > problem.MAX_INPUT_BYTES // len(
                self.source.inputs | self.source.outputs
            ):
                raise ValueError(f"its {text} is too large for any GPU")
        entry: dict[str, Any] = {ours: int(sizes.get(theirs, theirs)) for theirs, ours in self.axes.items()}
        entry = {axis: size for axis, size in entry.items() if size != self.document["axes"][axis]}
        tensors = {}
        for name, declared in self.source.inputs.items():
            given = workload.inputs.get(name, trace.Source("random"))
            if given.type == "custom" and self.source.custom_inputs_entrypoint and not self.sampler:
                entry["custom"] = True
            elif given.type == "scalar" and declared.shape is None and given.value is not None:
                entry[name] = given.value
            elif given.type == "safetensors":
                tensor = _blob(given, roots, declared.dtype, [int(sizes.get(a, a)) for a in declared.shape or ()])
                if declared.shape is None:
                    entry[name] = tensor.item()
                else:
                    tensors[name] = tensor
            elif given.type != "random" or declared.shape is None:
                raise ValueError(f"its input {name!r} cannot be of type {given.type!r}")
            elif self.sampler and name == "probs":
                entry["rows"] = "flat"  # the format's rule: the softmax of normal values
        if tensors:
            from safetensors.torch import save

            entry["tensors"] = f"{self.name}/{len(self.document['timed'])}.safetensors"
            self._write({f"definitions/{entry['tensors']}": save(tensors)})
        self.document["timed"][workload.uuid] = entry
        if not self.sampler and (stated := workload.tolerance or (trace.Tolerance() if self.from_sol else None)):
            bounds = {"atol": stated.max_atol, "rtol": stated.max_rtol, "bias": WHOLE_ERROR}
            bounds["outliers"] = min(round(1 - stated.required_matched_ratio, 9), 0.99)
            cap = {} if stated.max_error_cap is None else {"cap": stated.max_error_cap}
            self.document["tolerance"][workload.uuid] = bounds | cap
            self.note = f"beside its own tolerance, the error as a whole must stay under {WHOLE_ERROR:.0%}"

    def drop(self, uuid: str) -> None:
        del self.document["timed"][uuid]
        self.document["tolerance"].pop(uuid, None)

    def write(self) -> None:
        if not self.document["timed"]:
            raise ValueError("it has no workload that could be imported")
        for path, text in definition_file(self.name, self.document).items():
            files.replace(self.folder / path, text)

    def _write(self, contents: Files) -> None:
        files.create(self.folder, contents)

    def _reference(self, entry: str) -> Files:
        """The original stays a sibling, so that its helpers are not taken for `cost` or `expect`."""
        source, module, generate = self.source, f"source_{self.name}", self.source.custom_inputs_entrypoint
        if generate and not generate.isidentifier():
            raise ValueError(f"{generate!r} is no function's name")
        steps = templates.CUSTOM.format(generate=generate, names=list(source.inputs)) if generate else ""
        for name, tensor in source.inputs.items():
            if tensor.shape is not None and (code := values.expression(name, tensor, self.from_sol)):
                shape = ", ".join(size if size.isdecimal() else f"values[{size!r}]" for size in tensor.shape)
                steps += f"        shape = [{shape}]\n        made[{name!r}] = ({code}).to(torch.{tensor.dtype})\n"
        imported = ", ".join(filter(None, ["run", generate]))
        own = templates.INPUTS.format(source=module, imported=imported, seeded=templates.SEEDED, steps=steps)
        wrapper = run_function({name: spec.parse(text) for name, text in self.document["outputs"].items()})
        return {
            f"reference/{module}.py": f"{source.reference}\n\n\nimport torch\n\n_entry = {entry}\n{wrapper}",
            f"reference/{self.name}.py": own if steps else f"from .{module} import run\n",
        }


def _entry_function(source: trace.Definition) -> str:
    """Its name. The inputs and outputs take its order, since a tool may have sorted the JSON's keys."""
    functions = [
        node for node in ast.parse(source.reference, "its reference").body if isinstance(node, ast.FunctionDef)
    ]
    taking = [node for node in functions if source.inputs.keys() <= {given.arg for given in node.args.args}]
    found = [node for node in functions if node.name == "run"] or taking[-1:]
    if not found:
        raise ValueError("its reference has no `run`, and no function that takes its inputs by their names")
    names = [given.arg for given in found[-1].args.args][: len(source.inputs)]
    if set(names) == source.inputs.keys():
        source.inputs = {name: source.inputs[name] for name in names}
    elif any(name in source.inputs and name != own for name, own in zip(names, source.inputs, strict=False)):
        raise ValueError(f"its inputs are {', '.join(source.inputs)}, but its reference takes {', '.join(names)}")
    returned = [ast.unparse(item) for item in getattr(getattr(found[-1].body[-1], "value", None), "elts", [])]
    if sorted(returned) == sorted(source.outputs):
        source.outputs = {name: source.outputs[name] for name in returned}
    return found[-1].name


def definition_file(name: str, document: dict[str, Any]) -> dict[str, str]:
    written = {key: value for key, value in document.items() if value}
    text = yaml.safe_dump(written, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
    return {f"definitions/{name}.yaml": text}


def run_function(outputs: Mapping[str, spec.Spec], body: str = templates.RETURNING) -> str:
    dtypes = ", ".join(f"{name!r}: torch.{own.dtypes[0]}" for name, own in outputs.items())
    return templates.RUN.format(dtypes=f"{{{dtypes}}}", body=body)


def _type_of_tensor(tensor: trace.TensorSpec, section: str) -> str:
    dtype = {"float4_e2m1": "float4_e2m1fn_x2"}.get(tensor.dtype, tensor.dtype)
    if dtype not in spec.ITEM_BYTES:
        raise ValueError(f"the dtype {dtype} is not one of torch's")
    if tensor.shape is None and section == "inputs":
        return next((kind for kind in ("int", "bool") if kind in dtype), "float")
    return f"{dtype}[{', '.join(tensor.shape or ())}]"


@cache
def _samplers() -> list[problem.Problem]:
    return [definition.load(BUILTIN / "definitions" / f"{name}.yaml", {}) for name in trace.SAMPLERS]


def _has_signature(source: trace.Definition, ours: problem.Problem) -> bool:
    if source.inputs.keys() != ours.inputs.keys():
        return False
    theirs = [
        (s.dtype, len(s.shape or ())) for s in (*map(source.inputs.__getitem__, ours.inputs), *source.outputs.values())
    ]
    return theirs == [(own.dtypes[0], len(own.shape or ())) for own in (ours.inputs | ours.outputs).values()]


def _copies(reference: Path, name: str) -> Files:
    """Of a reference and its siblings, under names that belong to this problem alone."""
    copies = {}
    for file in standalone.with_imports(reference):
        text = re.sub(r"(?m)^from \.(\w+) ", rf"from .source_{name}_\1 ", file.read_text(encoding="utf-8"))
        text = re.sub(r"(?m)^from \. import (\w+)$", rf"from . import source_{name}_\1 as \1", text)
        copies[f"reference/{name if file == reference else f'source_{name}_{file.stem}'}.py"] = text
    return copies


def _blob(given: trace.Source, roots: Sequence[Path], dtype: str, shape: list[int]) -> Any:
    from safetensors import SafetensorError, safe_open

    if not files.stays_inside(given.path or ""):
        raise ValueError(f"the path {given.path!r} leaves the set")
    parts = Path(str(given.path)).parts  # a root may lie part of the way along the path
    places = (root.joinpath(*parts[start:]) for start in range(len(parts)) for root in roots)
    file = next((place for place in places if place.is_file()), None)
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
