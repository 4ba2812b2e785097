"""What the backends share."""

from typing import Any

import torch
from torch import Tensor

from ..require import host_or_device


def seed_of(call: Any) -> tuple[int, Tensor | None]:
    """The seed's 64 bits, or else 0 and the tensor that holds it."""
    number, device_seed = host_or_device(call.seed, torch.int64, 0)
    return number % (1 << 64), device_seed


def aligned(matrix: Tensor) -> Tensor:
    """TMA needs rows that start at multiples of 16 bytes. Any other matrix is copied."""
    (rows, width), (row_stride, column_stride) = matrix.shape, matrix.stride()
    if column_stride == 1 and row_stride >= width and row_stride % 8 == matrix.data_ptr() % 16 == 0:
        return matrix
    return matrix.new_empty(rows, width + -width % 8)[:, :width].copy_(matrix)
