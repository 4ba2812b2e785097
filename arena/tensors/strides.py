"""Puts values back into the layout that a real call had."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from arena.tensors.dtypes import bits, holder
from arena.workspace.recording import Call


def restrided(
    values: Tensor, strides: Sequence[int], offset: int = 0, device: torch.device | str | None = None
) -> Tensor:
    """A copy. The gaps hold NaN, or -1, so that a kernel which ignores the strides goes wrong."""
    if len(strides) != values.ndim or min([offset, *strides]) < 0:
        raise ValueError(f"{list(strides)} are no strides for the shape {list(values.shape)}")
    count = offset + bool(values.numel()) * (1 + sum((n - 1) * s for n, s in zip(values.shape, strides, strict=True)))
    filler = 0 if values.dtype == torch.bool else 0xFF
    memory = torch.full((count * values.itemsize,), filler, dtype=torch.uint8, device=device or values.device)
    placed = memory.view(holder(values.dtype)).as_strided(values.shape, strides, offset)
    distinct = tuple(slice(None if stride else 1) for stride in strides)
    placed[distinct].copy_(bits(values)[distinct])
    return placed.view(values.dtype)


def as_recorded(tensors: Mapping[str, Tensor], call: Call) -> dict[str, Tensor]:
    moved = {name: tensors[name] for name in {*call.strides, *call.offsets}}
    return {n: restrided(x, call.strides.get(n, x.stride()), call.offsets.get(n, 0)) for n, x in moved.items()}
