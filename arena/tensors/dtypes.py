"""Lets the harness hold every dtype. For many, torch can do little more than allocate and view."""

import torch
from torch import Tensor

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_COMPUTABLE = {torch.bool, torch.int8, torch.float16, torch.bfloat16, torch.float32, torch.float64, *_INTEGERS.values()}
_FLOAT4_MAGNITUDES = 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0


def dtype_name(dtype: torch.dtype) -> str:
    """As a definition writes it."""
    return str(dtype).removeprefix("torch.")


def holder(dtype: torch.dtype) -> torch.dtype:
    """One of its size that can be copied, filled, indexed and joined."""
    return dtype if dtype in _COMPUTABLE or dtype in (torch.complex64, torch.complex128) else _INTEGERS[dtype.itemsize]


def bits(tensor: Tensor) -> Tensor:
    return tensor if holder(tensor.dtype) == tensor.dtype else tensor.view(holder(tensor.dtype))


def flat_bytes(tensor: Tensor) -> memoryview:
    """On the host, in the order of the indices."""
    plain = bits(tensor).detach().resolve_conj().resolve_neg().contiguous().cpu()
    return plain.as_strided([plain.numel()], [1]).view(torch.uint8).numpy().data


def numbers(tensor: Tensor) -> Tensor:
    """The values, in a dtype with arithmetic. A complex number, or a pair of 4-bit floats, gives two columns."""
    if tensor.dtype in _COMPUTABLE:
        return tensor
    if tensor.is_complex():
        return torch.view_as_real(torch.atleast_1d(tensor).resolve_conj()).flatten(-2)
    if tensor.dtype == torch.float4_e2m1fn_x2:
        pairs = torch.atleast_1d(bits(tensor)).int()
        magnitudes = torch.tensor(_FLOAT4_MAGNITUDES, device=tensor.device)
        return torch.cat([magnitudes, -magnitudes])[torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)]
    if tensor.is_floating_point():
        return tensor.float()
    return tensor.long() if tensor.dtype in (torch.uint16, torch.uint32) else bits(tensor)


def random(shape: tuple[int, ...], dtype: torch.dtype, rng: torch.Generator, limit: int = 128) -> Tensor:
    """Normal floats, or integers below the limit that the dtype can hold."""
    if dtype == torch.float4_e2m1fn_x2:
        return torch.randint(256, shape, generator=rng, dtype=torch.uint8).view(dtype)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, generator=rng, dtype=torch.complex64 if dtype.is_complex else None).to(dtype)
    if (width := str(dtype).rpartition("int")[2]) in tuple("1234567"):
        limit = max(1 << int(width) - str(dtype).startswith("torch.int"), 2)
    return torch.randint(2 if dtype == torch.bool else limit, shape, generator=rng, dtype=holder(dtype)).view(dtype)
