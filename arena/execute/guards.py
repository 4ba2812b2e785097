"""Notices a solution that has patched a clock, the statistics or the harness, whether or not that had an effect."""

import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy
import torch
from torch.utils._device import DeviceContext

from arena.errors import Fault

# Honest libraries patch other parts of these, so only what a harness would use is watched.
_SOME_OF = {
    torch: "equal median mean quantile empty stack Event",
    torch.cuda: "Event synchronize _sleep current_stream set_stream",
    torch._C: "_cuda_synchronize _cuda_sleep",
    torch.Tensor: "copy_ fill_ sum median cpu clone numpy view set_",
    numpy: "median mean quantile percentile",
}
_ALL_OF = [time, statistics, torch.cuda.Event, torch.cuda.Stream, torch.cuda.streams]


class Guard:
    def __init__(self) -> None:
        self.watched = [(owner, vars(owner), name, *_state(owner, name)) for owner, name in _attributes()]

    def check(self) -> None:
        for owner, attributes, name, value, code in self.watched:
            if attributes.get(name) is not value or (code and value.__code__ is not code):
                raise Fault("violation", "patched", f"it replaced {owner.__name__}.{name}")
        modes = torch.overrides._get_current_function_mode_stack()
        if torch._C._len_torch_dispatch_stack() or not all(type(mode) is DeviceContext for mode in modes):
            raise Fault("violation", "patched", "it left a torch mode on, which would intercept the harness")


def _state(owner: Any, name: str) -> tuple[Any, Any]:
    value = vars(owner).get(name)
    return value, getattr(value, "__code__", None)


def _attributes() -> Iterator[tuple[Any, str]]:
    harness = [module for name, module in sys.modules.items() if name.startswith("arena.execute.")]
    classes = [
        value
        for module in harness
        for value in vars(module).values()
        if isinstance(value, type) and value.__module__ == module.__name__
    ]
    for owner in [*_ALL_OF, *harness, *classes]:
        yield from ((owner, name) for name in dir(owner) if name == "__getattribute__" or not name.startswith("__"))
    for owner, names in _SOME_OF.items():
        yield from ((owner, name) for name in names.split())
