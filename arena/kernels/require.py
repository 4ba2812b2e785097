"""Refuses arguments that a kernel would misread. The messages name the argument and say what was expected.

Sizes and numbers may be symbolic, since a declaration is also a fake kernel.
"""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Annotated, Any, Protocol

import torch
from torch import Tensor

FLOATS = torch.float32, torch.bfloat16, torch.float16
INTEGERS = torch.int32, torch.int64
UInt64 = Annotated[int, "may need all 64 bits"]


class Shards(Protocol):
    """This process's place among those that share a vocabulary. Without a `group` it is in the default one."""

    rank: int
    size: int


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
    fits = len(sizes) == len(shape) and all(size is None or size == sizes[i] for i, size in enumerate(shape))
    if not (fits and value.dtype in dtypes and (device is None or value.device == device)):
        wanted_shape = ", ".join("any" if size is None else str(size) for size in shape)
        wanted = f"{' or '.join(map(str, dtypes))}[{wanted_shape}]" + (f" on {device}" if device else "")
        raise ValueError(f"{name} must be {wanted}, not {value.dtype}{list(sizes)} on {value.device}")
    return sizes


def require_rows(name: str, value: Any, dtypes: Collection[torch.dtype]) -> torch.Size:
    """A matrix with a column for each token."""
    sizes = require_tensor(name, value, dtypes, (None, None))
    if not 0 < sizes[1] <= 1 << 30:
        raise ValueError(f"{name} must have 1 to 2^30 columns, not {sizes[1]}")
    return sizes


def require_integer(name: str, value: Any, least: int, most: int | None = None) -> None:
    if not isinstance(value, Integral | torch.SymInt):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    number: Any = value
    if number < least or (most is not None and number > most):
        raise ValueError(f"{name} must be {least} {'or more' if most is None else f'to {most}'}, not {value}")


def require_scalar(name: str, value: Any, whole: bool, device: torch.device) -> None:
    """A number, or a tensor of one. On the device, a CUDA graph's replay can follow it."""
    if isinstance(value, Tensor):
        if value.numel() != 1 or (whole and value.is_floating_point()) or not (value.is_cpu or value.device == device):
            got = f"{value.dtype}{list(value.shape)} on {value.device}"
            raise ValueError(f"{name} must be a number, or a tensor of one on {device}, not {got}")
    elif not isinstance(value, Integral | torch.SymInt if whole else Real | torch.SymFloat):
        raise TypeError(f"{name} must be {'an integer' if whole else 'a number'}, not {type(value).__name__}")


def host_or_device(scalar: Any, dtype: torch.dtype, neutral: int) -> tuple[Any, Tensor | None]:
    """What `require_scalar` admits, as a number and None, or as `neutral` and a tensor on the GPU."""
    if isinstance(scalar, Tensor) and not scalar.is_cpu:
        return neutral, scalar.to(dtype)
    return float(scalar) if dtype.is_floating_point else int(scalar), None


def dense_rows(tensor: Tensor) -> Tensor:
    """With a last stride of 1."""
    return tensor if tensor.stride()[-1] == 1 or tensor.shape[-1] < 2 else tensor.contiguous()


def signed(word: int) -> int:
    """The int64 with the same low 64 bits, for Triton and for operators."""
    return (word + (1 << 63)) % (1 << 64) - (1 << 63)


def empty_tokens(rows: int) -> Tensor:
    """On the current GPU, as torch.compile's code allocates: in half the time of `torch.empty`."""
    return torch._C._dynamo.guards._empty_strided_cuda((rows,), (1,), torch.int64)  # type: ignore[attr-defined]
