"""A module's call as named tensors. A pattern is its arguments or its result, with "@name" in each tensor's place."""

import inspect
import re
from typing import Any

import torch
from torch import Tensor, nn

from arena.outcomes.errors import UsageError

Tensors = dict[str, Tensor]
_FIXED = bool, int, float, str, type(None)


class Signature:
    """Binds `forward`'s arguments to their names, quickly, and in a way that torch.compile can follow."""

    def __init__(self, module: nn.Module) -> None:
        parameters = list(inspect.signature(module.forward).parameters.values())
        self.named = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}

    def bind(self, positional: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        bound = {**self.defaults, **keywords}
        for place, value in enumerate(positional):
            bound[self.named[place] if place < len(self.named) else f"argument_{place}"] = value
        return bound

    def unbind(self, bound: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        names = [*self.named, *(f"argument_{place}" for place in range(len(self.named), len(bound)))]
        names = [name for name in names if name in bound]
        return [bound[name] for name in names], {name: value for name, value in bound.items() if name not in names}


def pattern_of(name: str, value: Any, found: Tensors) -> Any:
    """Adds its tensors to `found`."""
    if isinstance(value, Tensor):
        found[name := free_name(name, found)] = value
        return f"@{name}"
    if type(value) in (tuple, list):
        return type(value)(pattern_of(f"{name}_{place}", item, found) for place, item in enumerate(value))
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: pattern_of(f"{name}_{key}", item, found) for key, item in value.items()}
    if type(value) not in _FIXED or _is_name(value):
        raise UsageError(f"its {name.strip('_')} is a {type(value).__name__}, which is neither a tensor nor a number")
    return value


def free_name(wanted: str, taken: Any) -> str:
    name = re.sub(r"[\W_]+", "_", wanted, flags=re.ASCII).strip("_")
    while name in taken or not name[:1].isalpha() or name in _RESERVED:
        name = f"x_{name}"
    return name


_RESERVED = {"torch", "aten", "device", "run", "rng", "calls", "chained", "ranks", "tensors", "work", "varying"}


def matches(pattern: Any, value: Any, found: Tensors) -> bool:
    """Adds the value's tensors to `found`."""
    if _is_name(pattern):
        found[pattern[1:]] = value
        return type(value) in (Tensor, nn.Parameter)
    if type(pattern) is not type(value):
        return False
    if isinstance(pattern, dict):
        return len(pattern) == len(value) and all(k in value and matches(pattern[k], value[k], found) for k in pattern)
    if isinstance(pattern, tuple | list):
        return len(pattern) == len(value) and all(matches(*pair, found) for pair in zip(pattern, value, strict=True))
    return bool(pattern == value)


def filled(pattern: Any, tensors: Tensors) -> Any:
    if _is_name(pattern):
        return tensors[pattern[1:]]
    if isinstance(pattern, dict):
        return {key: filled(item, tensors) for key, item in pattern.items()}
    if isinstance(pattern, tuple | list):
        return type(pattern)([filled(item, tensors) for item in pattern])
    return pattern


def _is_name(pattern: Any) -> bool:
    return isinstance(pattern, str) and pattern.startswith("@")


def weights_of(module: nn.Module) -> Tensors:
    """By path: its parameters, its buffers, and tensors that are plain attributes."""
    parts = [(f"{path}." * bool(path), part) for path, part in module.named_modules()]
    plain = {path + key: x for path, part in parts for key, x in vars(part).items() if isinstance(x, Tensor)}
    return dict(module.named_parameters()) | dict(module.named_buffers()) | plain


def forward_with(module: nn.Module, pattern: dict[str, Any], paths: dict[str, str], tensors: Tensors) -> Any:
    """Its own forward, without its hooks, on these arguments and weights."""
    positional, keywords = Signature(module).unbind(filled(pattern, tensors))
    weights = {path: tensors[name] for name, path in paths.items()}
    with torch.nn.utils.stateless._reparametrize_module(module, weights, tie_weights=True):
        return module.forward(*positional, **keywords)


def class_name(module: nn.Module) -> str:
    return f"{type(module).__module__}.{type(module).__qualname__}"
