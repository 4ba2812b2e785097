"""Validated arguments and random state for a sampling kernel."""

import torch
from torch import Tensor


def rows(probs: Tensor) -> Tensor:
    """`probs` with a unit last stride."""
    if probs.dtype != torch.float32 or probs.ndim != 2 or not 0 < probs.shape[1] <= 1 << 30:
        raise ValueError(f"probs must be float32[batch_size, 1 to 2^30], not {probs.dtype}{list(probs.shape)}")
    return probs if probs.stride(1) == 1 else probs.contiguous()


def per_row(name: str, values: Tensor | None, dtype: torch.dtype, probs: Tensor) -> Tensor | None:
    if values is None:
        return None
    if values.dtype != dtype or values.shape != probs.shape[:1] or values.device != probs.device:
        got = f"{values.dtype}{list(values.shape)} on {values.device}"
        raise ValueError(f"{name} must be {dtype}[{len(probs)}] on {probs.device}, not {got}")
    return values.contiguous()


def random_state(device: torch.device) -> tuple[Tensor | None, int, int]:
    """A seed in device memory, or else a Philox key and counter taken from torch's generator.

    The second form saves a launch, but a CUDA graph would replay it unchanged.
    """
    if device.type != "cuda" or torch.cuda.is_current_stream_capturing():
        return torch.randint(1 << 62, (1,), device=device), 0, 0
    generator = torch.cuda.default_generators[device.index]
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    key = generator.initial_seed() ^ 0x746F706B << 32  # apart from the streams of torch's own kernels
    return None, key % (1 << 63), offset
