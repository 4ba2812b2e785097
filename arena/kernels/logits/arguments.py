"""Validated arguments for a kernel that samples from logits, and room for its outputs."""

import torch
from torch import Tensor

from ..require import FLOATS, require_integer, require_tensor

MOST_LOGPROBS = 20
Sampled = Tensor | tuple[Tensor, Tensor, Tensor, Tensor]

_SETTINGS = {
    "temperature": torch.float32,
    "min_p": torch.float32,
    "top_k": torch.int32,
    "top_p": torch.float32,
    "seed": torch.int64,
    "pos": torch.int64,
}


def check(logits: Tensor, settings: tuple[Tensor, ...], allowed: Tensor | None, num_logprobs: int | None) -> None:
    """`settings` are the six tensors with a value for each row."""
    batch_size, vocab_size = require_tensor("logits", logits, FLOATS, (None, None))
    device, shape = logits.device, (batch_size,)
    if not 0 < vocab_size <= 1 << 30:
        raise ValueError(f"logits must have 1 to 2^30 columns, not {vocab_size}")
    for (name, dtype), value in zip(_SETTINGS.items(), settings, strict=True):
        if not (type(value) is Tensor and value.dtype is dtype and value.shape == shape and value.device == device):
            require_tensor(name, value, (dtype,), shape, device)
    if allowed is not None:
        require_tensor("allowed", allowed, (torch.int32,), (batch_size, -(-vocab_size // 32)), device)
    most = min(MOST_LOGPROBS, vocab_size)
    if num_logprobs is not None and require_integer("num_logprobs", num_logprobs, 0) > most:
        raise ValueError(f"num_logprobs must be {most} or less, not {num_logprobs}")


def empty_logprobs(logits: Tensor, num_logprobs: int) -> tuple[Tensor, Tensor, Tensor]:
    """The ids, their log-probabilities, and the ranks."""
    ids = logits.new_empty(logits.shape[0], 1 + num_logprobs, dtype=torch.int64)
    return ids, torch.empty_like(ids, dtype=torch.float32), ids.new_empty(logits.shape[0])


def with_dense_rows(matrix: Tensor) -> Tensor:
    return matrix if matrix.stride()[1] == 1 else matrix.contiguous()
