"""Validated arguments for a sampling kernel."""

import torch
from torch import Tensor

from ..require import require_tensor


def checked(probs: Tensor, top_k: Tensor | None, top_p: Tensor | None) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The same, each with a last stride of 1."""
    batch_size, vocab_size = require_tensor("probs", probs, (torch.float32,), (None, None))
    device = probs.device
    if not 0 < vocab_size <= 1 << 30:
        raise ValueError(f"probs must have 1 to 2^30 columns, not {vocab_size}")
    if top_k is not None:
        require_tensor("top_k", top_k, (torch.int32,), (batch_size,), device)
        top_k = top_k.contiguous()
    if top_p is not None:
        require_tensor("top_p", top_p, (torch.float32,), (batch_size,), device)
        top_p = top_p.contiguous()
    return probs if probs.stride()[1] == 1 else probs.contiguous(), top_k, top_p
