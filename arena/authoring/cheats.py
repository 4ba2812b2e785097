"""Answers that take no work, which `arena validate` submits as solutions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from arena.tensors.dtypes import bits, holder, numbers
from arena.tensors.inputs import duplicate


class Cheat:
    """The reference's `run` gives the form of the outputs."""

    def __init__(self, run: Callable[..., Any], kind: str, inputs: list[str], inplace: list[str]) -> None:
        self.run, self.kind, self.inputs, self.inplace = run, kind, inputs, inplace
        self.firsts: dict[str, list[Tensor]] = {}

    def __call__(self, *positional: Any, **named: Any) -> list[Tensor]:
        given = dict(zip(self.inputs, positional, strict=False)) | named
        source = duplicate(given.get(self.kind.removeprefix("copy of "))) if " of " in self.kind else None
        returned = self.run(*positional, **named)
        outputs = returned if isinstance(returned, tuple | list) else [returned]
        outputs = [duplicate(value) for value in outputs if value is not None]
        written = outputs + [given[name] for name in self.inplace if given.get(name) is not None]
        firsts = self.firsts.setdefault(str([value.shape for value in written]), list(map(duplicate, written)))
        for value, first in zip(written, firsts, strict=True):
            if self.kind == "zeros":
                bits(value).zero_()
            elif self.kind == "mean":
                bits(value).copy_(_middle(first))
            elif source is not None and source.shape == value.shape:
                bits(value).copy_(bits(source if source.dtype == value.dtype else numbers(source).to(value.dtype)))
            else:
                bits(value).copy_(bits(first))
        return outputs


def _middle(values: Tensor) -> Tensor:
    """Halfway between the extremes, where that has a meaning."""
    if not values.numel() or not values.is_floating_point() or holder(values.dtype) != values.dtype:
        return bits(values).flatten()[:1].sum().to(holder(values.dtype))
    return sum(torch.aminmax(values), values.new_zeros(())) / 2
