"""Validated arguments for a fused sampling kernel."""

import torch
from torch import Tensor

from ..require import host_or_device, require_integer, require_tensor


def checked_seed(
    weights: Tensor, hidden_states: Tensor, num_samples: int, temperature: Tensor, seed: int | Tensor
) -> tuple[int, Tensor | None]:
    """Checks all of them. Returns the seed's 64 bits, or else 0 and the tensor that holds it."""
    require_tensor("weights", weights, [torch.bfloat16], (None, None))
    require_tensor("hidden_states", hidden_states, [torch.bfloat16], (None, None), weights.device)
    if weights.shape[1] != hidden_states.shape[1]:
        raise ValueError(f"weights have width {weights.shape[1]}, but hidden_states {hidden_states.shape[1]}")
    if weights.numel() == 0:
        raise ValueError("weights must not be empty")
    require_integer("num_samples", num_samples, 1)
    if not isinstance(temperature, Tensor) or (temperature.numel(), temperature.device) != (1, weights.device):
        raise ValueError(f"temperature must be a tensor of one value on {weights.device}")
    number, device_seed = host_or_device("seed", seed, torch.int64, weights.device)
    return (number or 0) % (1 << 64), device_seed


def aligned(matrix: Tensor) -> Tensor:
    """TMA needs rows that start at multiples of 16 bytes. Any other matrix is copied."""
    (rows, width), (row_stride, column_stride) = matrix.shape, matrix.stride()
    if column_stride == 1 and row_stride >= width and row_stride % 8 == matrix.data_ptr() % 16 == 0:
        return matrix
    return matrix.new_empty(rows, width + -width % 8)[:, :width].copy_(matrix)
