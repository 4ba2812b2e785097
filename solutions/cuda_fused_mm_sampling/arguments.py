"""Validated arguments for a fused sampling kernel."""

import torch
from torch import Tensor


def prepare(weights: Tensor, hidden_states: Tensor, num_samples: int, temperature: Tensor) -> tuple[Tensor, Tensor]:
    """Both matrices, laid out as the copy engine needs them."""
    for name, matrix in ("weights", weights), ("hidden_states", hidden_states):
        if matrix.dtype != torch.bfloat16 or matrix.ndim != 2 or matrix.device != weights.device:
            got = f"{matrix.dtype}{list(matrix.shape)} on {matrix.device}"
            raise ValueError(f"{name} must be a bfloat16 matrix on {weights.device}, not {got}")
    if weights.shape[1] != hidden_states.shape[1]:
        raise ValueError(f"weights have width {weights.shape[1]}, but hidden_states {hidden_states.shape[1]}")
    if weights.numel() == 0 or num_samples < 1:
        raise ValueError("weights must not be empty, and num_samples must be 1 or more")
    if not isinstance(temperature, Tensor) or (temperature.numel(), temperature.device) != (1, weights.device):
        raise ValueError(f"temperature must be a tensor of one value on {weights.device}")
    return _aligned(weights), _aligned(hidden_states)


def _aligned(matrix: Tensor) -> Tensor:
    """Rows must start at multiples of 16 bytes. Any other matrix is copied."""
    if (
        matrix.stride(1) == 1
        and matrix.stride(0) >= matrix.shape[1]
        and matrix.stride(0) % 8 == matrix.data_ptr() % 16 == 0
    ):
        return matrix
    rows, width = matrix.shape
    return matrix.new_empty(rows, width + -width % 8)[:, :width].copy_(matrix)
