"""`arena.record`: real calls become workloads."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import msgspec
import torch
from safetensors.torch import save

from arena.outcomes.errors import UsageError, unknown
from arena.tensors.inputs import bind_axes
from arena.workspace import files, recording
from arena.workspace.catalog import Workspace
from arena.workspace.problem import MAX_WORKLOADS, Problem

log = logging.getLogger("arena")

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def record(
    problem: str, run: Callable[Arguments, Value], *, workspace: str | Path = ".", max_bytes: int = 256 << 20
) -> Callable[Arguments, Value]:
    """Wraps `run`, so that each call is saved as an extra workload until the problem's recordings reach `max_bytes`."""
    space = Workspace(workspace)
    described, folder = space.problem(problem), space.recordings(problem)
    saved = {file.stem: file.stat().st_size for file in folder.glob("*.safetensors")}
    full = False

    @functools.wraps(run)
    def recorded(*positional: Arguments.args, **named: Arguments.kwargs) -> Value:
        nonlocal full
        if not full:
            inputs = dict(zip(described.inputs, positional, strict=False)) | named
            data = _encode(described, inputs, max_bytes - sum(saved.values()))
            if data is None or len(saved) == MAX_WORKLOADS:
                full = True
                log.warning("%s: recording stops at %d calls and %d bytes", folder, len(saved), sum(saved.values()))
            else:
                names = (f"recorded-{number:03}" for number in range(MAX_WORKLOADS))
                name = next(name for name in names if not (folder / f"{name}.safetensors").exists())
                files.create(folder, {f"{name}.safetensors": data})
                saved[name] = len(data)
        return run(*positional, **named)

    return recorded


def _encode(problem: Problem, inputs: dict[str, Any], room: int) -> bytes | None:
    tensors = {name: value for name, value in inputs.items() if isinstance(value, torch.Tensor)}
    try:
        for name in inputs.keys() - problem.inputs.keys():
            raise ValueError(unknown("input", name, problem.inputs))
        sizes = bind_axes(problem, dict.fromkeys(problem.inputs) | inputs, {})
    except ValueError as error:
        raise UsageError(f"cannot record this call of {problem.name}: {error}") from None
    if sum(tensor.nbytes for tensor in tensors.values()) > room:
        return None
    data = encoded(tensors, {name: value for name, value in sizes.items() if isinstance(value, int | float)})
    return data if len(data) <= room else None


def encoded(tensors: dict[str, torch.Tensor], values: dict[str, Any]) -> bytes:
    strides = {name: list(tensor.stride()) for name, tensor in tensors.items() if not tensor.is_contiguous()}
    offsets = {name: n for name, x in tensors.items() if (n := x.storage_offset() * x.itemsize % 16 // x.itemsize)}
    call = msgspec.json.encode(recording.Call(recording.FORMAT, values, strides, offsets))
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    return save(copies, {recording.METADATA_KEY: call.decode()})
