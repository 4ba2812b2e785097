"""Values that standard normal inputs never have, and that show a missing maximum, epsilon or part of an axis."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from arena.tensors.dtypes import bits

LARGE, OUTLIER, TINY = 100, 200, 1e-4  # the exponential of 89 is past the range of float32
RAMP = 64  # from one end of an axis to the other
FILLABLE = torch.float64, torch.float32, torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2


def _by_row(x: Tensor, *values: float) -> Tensor:
    """They take turns."""
    rows = torch.arange(math.prod(x.shape[:-1])) % len(values)
    return torch.tensor(values)[rows].view(*x.shape[:-1], *[1][: x.ndim]).expand(x.shape)


def _with_outliers(x: Tensor, dtype: torch.dtype) -> Tensor:
    """One in each row, which its largest value marks so that the places differ."""
    return x.scatter(-1, x.argmax(-1, keepdim=True), OUTLIER) if x.numel() else x


def _ramped(axis: int, rising: bool) -> Callable[[Tensor, torch.dtype], Tensor]:
    def ramp(x: Tensor, dtype: torch.dtype) -> Tensor:
        along = x.movedim(axis, -1) if x.ndim >= -axis else x.new_empty(0)
        scales = RAMP ** (torch.linspace(-0.75, 0.25, along.shape[-1]).flip([] if rising else [0]))
        return (along * scales).movedim(-1, axis) if along.numel() else x

    return ramp


# Each takes standard normal values. Constants are powers of two, whose sums are exact in any order.
PATTERNS: dict[str, Callable[[Tensor, torch.dtype], Tensor]] = {
    "has an outlier in each row": _with_outliers,
    "has rows of zeros": lambda x, _: x * _by_row(x, 0, 1, 0),
    "grows along its last axis": _ramped(-1, rising=True),
    "is far below zero": lambda x, _: _by_row(x, -128, -256) + 0 * x,
    "is tiny": lambda x, _: x * TINY,
    "is large": lambda x, _: x * LARGE,
    "is negative": lambda x, _: -1 - x.abs(),
    "has a large offset": lambda x, dtype: x + (1000 if dtype.itemsize > 2 else 16),
    "has constant rows": lambda x, _: _by_row(x, 2, 128, -0.5),
    "shrinks along its last axis": _ramped(-1, rising=False),
}
PATTERNS |= {f"grows along axis {axis}": _ramped(axis, rising=True) for axis in range(-2, -7, -1)}


class HardSet(NamedTuple):
    pattern: str
    names: tuple[str, ...]  # of the inputs that have it

    def __str__(self) -> str:
        return f"{'each of ' * (len(self.names) > 1)}{', '.join(self.names)} {self.pattern}"


def hard_sets(tensors: Mapping[str, Tensor]) -> list[HardSet]:
    """Each pattern in all of these at once, and then in each alone. Input set -1 is the first of them."""
    most_axes = max((tensor.ndim for tensor in tensors.values()), default=0)
    patterns = list(PATTERNS)[: len(PATTERNS) - max(6 - max(most_axes, 1), 0)]
    groups = dict.fromkeys([tuple(tensors), *((name,) for name in tensors)])
    return [HardSet(pattern, names) for names in groups for pattern in patterns if names]


def fill(tensor: Tensor, pattern: str, rng: torch.Generator, bounds: tuple[float, float]) -> None:
    values = PATTERNS[pattern](torch.randn(tensor.shape, generator=rng), tensor.dtype)
    bits(tensor).copy_(bits(within(values, bounds, tensor.dtype)))


def within(values: Tensor, bounds: tuple[float, float], dtype: torch.dtype) -> Tensor:
    """In that dtype. An end that it cannot hold is moved inward, past any rounding."""
    info, inward = torch.finfo(dtype), []
    for end, sign in zip(bounds, (1, -1), strict=True):
        end = min(max(end, info.min), info.max)
        is_held = float(torch.tensor(end, dtype=torch.float64, device="cpu").to(dtype).double()) == end
        inward.append(end if is_held else end + sign * max(abs(end), info.smallest_normal) * info.eps)
    return (values.double() if dtype == torch.float64 else values).clamp(*inward).to(dtype)


def ordinary(shape: tuple[int, ...], dtype: torch.dtype, rng: torch.Generator, bounds: tuple[float, float]) -> Tensor:
    """Uniform in a range with two ends. With one end, a float is standard normal, folded away from it."""
    low, high = bounds
    if not dtype.is_floating_point:
        low, high = (low if low > -math.inf else min(high - 127, 0)), (high if high < math.inf else max(low, 0) + 127)
        return torch.randint(math.ceil(low), math.floor(high) + 1, shape, generator=rng).to(dtype)
    if math.isfinite(high - low):
        return within(low + (high - low) * torch.rand(shape, generator=rng), bounds, dtype)
    normal = torch.randn(shape, generator=rng)
    folded = low + normal.abs() if low > -math.inf else high - normal.abs() if high < math.inf else normal
    return within(folded, bounds, dtype)
