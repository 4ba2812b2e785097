"""Refuses arguments that a kernel would misread. The messages name the argument and say what was expected."""

from collections.abc import Collection, Sequence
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
    shape: Sequence[int | None],
    device: torch.device | None = None,
) -> None:
    """A size of None, or a device of None, may be any."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    sizes = value.shape
    fits = len(sizes) == len(shape) and value.dtype in dtypes and (device is None or value.device == device)
    if fits and sizes != shape:
        for size, wanted in zip(sizes, shape, strict=True):
            fits &= wanted is None or size == wanted
    if not fits:
        wanted_shape = ", ".join("any" if size is None else str(size) for size in shape)
        wanted_form = f"{' or '.join(map(str, dtypes))}[{wanted_shape}]" + (f" on {device}" if device else "")
        raise ValueError(f"{name} must be {wanted_form}, not {value.dtype}{list(sizes)} on {value.device}")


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
    return int(value) if whole else float(value), None


def signed(word: int) -> int:
    """The int64 with the same low 64 bits, for Triton and for operators."""
    return (word + (1 << 63)) % (1 << 64) - (1 << 63)
