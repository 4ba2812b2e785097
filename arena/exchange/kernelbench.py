"""A KernelBench file becomes a problem's files. Finding its shapes runs its code, so that happens in a worker."""

import inspect
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from arena.exchange import foreign, templates, trace
from arena.exchange.problems import definition_file
from arena.execute.loading import import_file
from arena.judge.widening import refusing_randomness
from arena.outcomes.errors import Fault
from arena.tensors.defaults import torch_defaults
from arena.tensors.inputs import dtype_and_shape

NOTE = "dropout is off, constant weights are random, and the error as a whole must stay under 0.7%"


def convert(file: str, name: str, dtype: str | None) -> dict[str, str]:
    with torch_defaults():
        module = import_file(Path(file))
        try:
            return _files_of_model(module, name, "meta", dtype)  # needs no memory and no arithmetic
        except RuntimeError:
            return _files_of_model(module, name, "cpu", dtype)
        except ValueError as error:
            raise Fault("error", "raised", str(error)) from None


class _PlainDraws(TorchFunctionMode):
    """Notes the results of `rand` and `randn`. An argument that is one has no structure that a kernel could rely on."""

    def __init__(self) -> None:
        super().__init__()
        self.drawn: list[Tensor] = []

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        found = function(*arguments, **options or {})
        self.drawn += [found] if function in (torch.rand, torch.randn) else []
        return found


def _files_of_model(module: Any, name: str, device: str, dtype: str | None) -> dict[str, str]:
    with torch.device(device), foreign.on_device(torch.device(device)), torch.no_grad():
        with _PlainDraws() as draws:
            values = list(module.get_inputs())
        are_plain = [any(value is drawn and not drawn._version for drawn in draws.drawn) for value in values]
        model = module.Model(*module.get_init_inputs())
        if dtype:
            floats = [torch.is_tensor(value) and value.is_floating_point() for value in values]
            model.to(wanted := getattr(torch, dtype))
            values = [value.to(wanted) if is_float else value for value, is_float in zip(values, floats, strict=True)]
        for part in model.modules():
            if isinstance(part, torch.nn.RNNBase) and device == "meta":
                raise RuntimeError("step by step, its shapes would take longer than its arithmetic")
            part.training &= "Dropout" not in type(part).__name__
            vars(part).update(
                {"dropout": 0.0} if isinstance(part, torch.nn.RNNBase | torch.nn.MultiheadAttention) else {}
            )
        names = list(inspect.signature(model.forward).parameters)
        arguments = names[: len(values)] if len(names) >= len(values) else [f"x{n}" for n in range(len(values))]
        inputs = {argument: _type_of_value(value) for argument, value in zip(arguments, values, strict=True)}
        state, before = {}, _attributes(model)
        for key, tensor in (*model.named_parameters(), *model.named_buffers(), *before.items()):
            own = trace.safe_name(key)
            while own in inputs or not own.isidentifier():
                own = f"model_{own}"
            state[own], inputs[own] = key, f"constant {_type_of_value(tensor)}"
        watched: dict[str, Any] = dict(zip(arguments, values, strict=True)) | {
            own: before.get(key) for own, key in state.items()
        }
        versions = {own: value._version for own, value in watched.items() if torch.is_tensor(value)}
        with refusing_randomness():
            returned = model(*values)
    changed = [own for own, version in versions.items() if watched[own]._version != version]
    after = _attributes(model)
    changed += [own for own, key in state.items() if own not in changed and after.get(key) is not before.get(key)]
    outputs = list(returned) if isinstance(returned, tuple | list) else [returned]
    bound = 1e-2 if any(getattr(value, "dtype", None) in (torch.float16, torch.bfloat16) for value in outputs) else 1e-4
    document = {
        "summary": " ".join((type(model).__doc__ or "").strip().partition("\n\n")[0].split()),
        "values": "The source's get_inputs makes the arguments, and the model is built from the seed 42."
        " State that starts as a constant is random.",
        "inputs": inputs,
        "outputs": {f"output_{n}" if n else "output": _type_of_value(value) for n, value in enumerate(outputs)},
        "range": {argument: "any" for argument, is_plain in zip(arguments, are_plain, strict=True) if is_plain},
        "tolerance": {"atol": bound, "rtol": bound, "bias": 0.007},
        "timed": {"default": {}},
    }
    facts = {"arguments": arguments, "state": state, "changed": changed, "dtype": dtype and f"torch.{dtype}"}
    reference = templates.MODEL.format(source=f"source_{name}", helpers=f"helpers_{name}", **facts)
    return definition_file(name, document) | {f"reference/{name}.py": reference}


def _attributes(model: Any) -> dict[str, Any]:
    """Tensors that are neither parameters nor buffers."""
    named = [(f"{path}.{key}", value) for path, part in model.named_modules() for key, value in vars(part).items()]
    return {key.lstrip("."): value for key, value in named if torch.is_tensor(value)}


def _type_of_value(value: Any) -> str:
    if not torch.is_tensor(value) and type(value) not in (int, float, bool):
        raise ValueError(f"it takes or returns a {type(value).__name__}, which is neither a tensor nor a number")
    return dtype_and_shape(value) if torch.is_tensor(value) else type(value).__name__
