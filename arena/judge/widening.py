"""Runs a reference in float64, whatever it casts to, so that a more accurate solution is not held to its roundings."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from arena.tensors.inputs import Inputs, duplicate

_CASTS = {Tensor.float: torch.float32, Tensor.half: torch.float16, Tensor.bfloat16: torch.bfloat16}
_ROUNDINGS = "round", "floor", "ceil", "trunc"
_INTEGER_CASTS = Tensor.int, Tensor.long, Tensor.short, Tensor.char, Tensor.byte
_RANDOM = ("rand", "bernoulli", "normal_", "uniform_", "exponential_", "multinomial", "poisson", "dropout")
NUDGE = 1e-5  # more than float32 arithmetic and fast exponentials move a value


class DrawsAtRandom(ValueError):
    """Another run, or one in float64, would draw other numbers."""


class Roundings:
    """Notices each rounding of computed values to integers, and scales what is rounded by `factor` first."""

    def __init__(self, factor: float = 1) -> None:
        self.factor, self.seen, self.inputs = factor, False, list[Any]()

    def nudged(self, function: Any, arguments: Any, options: Any) -> Any:
        first: Any = next(iter(arguments), None)
        name = getattr(function, "__name__", "")
        kinds = [value for value in (*arguments, *options.values()) if isinstance(value, torch.dtype)]
        to_integers = name in ("to", "type") and any(
            not kind.is_floating_point and kind != torch.bool for kind in kinds
        )
        rounds = to_integers or function in _INTEGER_CASTS or name.rstrip("_") in _ROUNDINGS
        is_computed = (
            isinstance(first, Tensor) and first.dtype == torch.float64 and all(first is not x for x in self.inputs)
        )
        if not (rounds and is_computed) or torch.equal(first, first.round()):
            return arguments
        self.seen = True
        return first.mul_(self.factor) if name.endswith("_") else first * self.factor, *arguments[1:]


class _InFloat64(TorchFunctionMode):
    def __init__(self, dtypes: Collection[torch.dtype], roundings: Roundings | None = None) -> None:
        super().__init__()
        self.dtypes, self.roundings = dtypes, roundings

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        name, options = getattr(function, "__name__", ""), options or {}
        if (name.startswith(_RANDOM) or name == "normal") and options.get("training", True) and options.get("p", 1):
            raise DrawsAtRandom(f"it draws at random, in {name}, so no output could match")
        if self.dtypes == ():
            return function(*arguments, **options)
        typed = any(isinstance(value, torch.dtype) for value in (*arguments, *options.values()))
        if name == "view" and typed:
            if arguments[0].dtype == torch.float64:
                raise TypeError("it reads the bits of a float")
            return self._widened(function(*arguments, **options))
        if name in ("__get__", "__set__"):
            return function(*arguments, **options)
        arguments = self.roundings.nudged(function, arguments, options) if self.roundings else arguments
        function = Tensor.double if _CASTS.get(function) in self.dtypes else function
        in_place = name == "__setitem__" or name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        rest, options = tree_map(self._widened, (arguments[in_place:], options))
        found = function(*arguments[:in_place], *rest, **options)
        return self._widened(found) if isinstance(found, Tensor) and not in_place else found

    def _widened(self, value: Any) -> Any:
        if isinstance(value, torch.dtype) and value in self.dtypes:
            return torch.float64
        return value.double() if isinstance(value, Tensor) and value.dtype in self.dtypes else value


def refusing_randomness() -> TorchFunctionMode:
    return _InFloat64(())


def in_float64(
    run: Callable[[Inputs], Inputs],
    inputs: Inputs,
    declared: Collection[torch.dtype],
    roundings: Roundings | None = None,
) -> Inputs | None:
    """None if the reference cannot be run so. A cast to float8, or to an undeclared dtype, is meant and stays."""
    dtypes = {torch.float32} | ({torch.bfloat16, torch.float16} & set(declared))
    for widened in dtypes, set():  # failing the first, only the inputs are wide
        copies = {name: _cloned(value) for name, value in inputs.items()}
        if roundings:
            roundings.inputs = list(copies.values())
        try:
            with _InFloat64(widened, roundings):
                return run(copies)
        except DrawsAtRandom:
            return None
        except (RuntimeError, TypeError, ValueError, AssertionError, KeyError):  # it insists on its own dtypes
            continue
    return None


def _cloned(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    if value.is_complex():
        return value.to(torch.complex128, copy=True)
    return value.to(torch.float64, copy=True) if value.is_floating_point() and value.itemsize > 1 else duplicate(value)
