"""A KernelBench file becomes a problem's files. Finding its shapes runs its code."""

import inspect
from pathlib import Path
from typing import Any

import torch

from arena import files
from arena.exchange import templates, trace
from arena.exchange.problems import definition_file
from arena.execute.loading import import_file


def convert(file: Path, name: str, folder: Path) -> None:
    source = f"source_{name}"
    files.create(folder, {f"reference/{source}.py": file.read_bytes()})
    try:
        module = import_file(folder / "reference" / f"{source}.py")
        try:
            model, values, outputs = _try_out(module, "meta")  # needs no memory and no arithmetic
        except (RuntimeError, NotImplementedError):
            model, values, outputs = _try_out(module, "cpu")
    except (Exception, SystemExit) as error:
        raise ValueError(f"it is no working KernelBench problem: {type(error).__name__}: {error}") from None
    names = list(inspect.signature(model.forward).parameters)
    arguments = names[: len(values)] if len(names) >= len(values) else [f"x{n}" for n in range(len(values))]
    inputs = {argument: _spec(value) for argument, value in zip(arguments, values, strict=True)}
    state = {}
    for key, tensor in (*model.named_parameters(), *model.named_buffers()):
        own = trace.safe_name(key)
        while own in inputs or not own.isidentifier():
            own = f"model_{own}"
        state[own], inputs[own] = key, f"constant {_spec(tensor)}"
    document = {
        "summary": " ".join((type(model).__doc__ or "").strip().partition("\n\n")[0].split()),
        "inputs": inputs,
        "outputs": {f"output_{n}" if n else "output": _spec(value) for n, value in enumerate(outputs)},
        "timed": {"default": {}},
    }
    reference = templates.MODEL.format(source=source, arguments=arguments, state=state)
    files.create(folder, definition_file(name, document) | {f"reference/{name}.py": reference})


def _try_out(module: Any, device: str) -> tuple[Any, list[Any], list[Any]]:
    with torch.device(device), torch.no_grad():
        model, values = module.Model(*module.get_init_inputs()), list(module.get_inputs())
        returned = model(*values)
    return model, values, list(returned) if isinstance(returned, tuple | list) else [returned]


def _spec(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if type(value) not in (int, float, bool):
        raise ValueError(f"it takes or returns a {type(value).__name__}, which is neither a tensor nor a number")
    return type(value).__name__
