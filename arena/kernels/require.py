"""Refuses arguments that a kernel would misread. The messages name the argument and say what was expected."""

from collections.abc import Collection
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

FLOATS = torch.float32, torch.bfloat16, torch.float16
INTEGERS = torch.int32, torch.int64


def require_tensor(
    name: str,
    value: Any,
    dtypes: Collection[torch.dtype],
    shape: tuple[int | None, ...],
    device: torch.device | None = None,
) -> torch.Size:
    """A size of None, or a device of None, may be any. Returns the sizes."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    sizes = value.shape
    if not (value.dtype in dtypes and _fits(sizes, shape) and (device is None or value.device == device)):
        wanted_shape = ", ".join("any" if size is None else str(size) for size in shape)
        wanted_form = f"{' or '.join(map(str, dtypes))}[{wanted_shape}]" + (f" on {device}" if device else "")
        raise ValueError(f"{name} must be {wanted_form}, not {value.dtype}{list(sizes)} on {value.device}")
    return sizes


@lru_cache(4096)
def _fits(sizes: tuple[int, ...], shape: tuple[int | None, ...]) -> bool:
    return len(sizes) == len(shape) and all(wanted in (None, size) for size, wanted in zip(sizes, shape, strict=True))


def require_integer(name: str, value: Any, least: int) -> int:
    if not isinstance(value, (int, Integral)):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{name} must be {least} or more, not {value}")
    return int(value)


def host_or_device(name: str, value: Any, dtype: torch.dtype, device: torch.device) -> tuple[Any, Tensor | None]:
    """A scalar as (number, None), or as (None, tensor) if it lives on the card, where a CUDA graph can change it."""
    whole = not dtype.is_floating_point
    if isinstance(value, Tensor):
        if value.numel() != 1 or (whole and value.is_floating_point()) or not (value.is_cpu or value.device == device):
            got = f"{value.dtype}{list(value.shape)} on {value.device}"
            raise ValueError(f"{name} must be a number, or one value of {dtype} on {device}, not {got}")
        return (value.item(), None) if value.is_cpu else (None, value.to(dtype))
    if not isinstance(value, (int, Integral) if whole else (float, Real)):
        raise TypeError(f"{name} must be {'an integer' if whole else 'a number'}, not {type(value).__name__}")
    number: Any = value
    return int(number) if whole else float(number), None


def signed(word: int) -> int:
    """The int64 with the same low 64 bits, for Triton and for operators."""
    return (word + (1 << 63)) % (1 << 64) - (1 << 63)
