"""Projection onto the vocabulary, fused with sampling."""

import torch
from torch import Tensor

from ..operator import operator
from ..require import Shards, UInt64, require_integer, require_scalar, require_tensor


@operator()
def fused_mm_sampling(
    weights: Tensor,
    hidden_states: Tensor,
    num_samples: int,
    temperature: Tensor,
    seed: UInt64 | Tensor,
    greedy_sampling: bool = False,
    tp: Shards | None = None,
    return_logits: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Draws from softmax(hidden_states @ weights.T / temperature). In a CUDA graph, keep `seed` on the device."""
    vocab_size, width = require_tensor("weights", weights, [torch.bfloat16], (None, None))
    batch_size, _ = require_tensor("hidden_states", hidden_states, [torch.bfloat16], (None, width), weights.device)
    if vocab_size * width == 0:
        raise ValueError("weights must not be empty")
    require_integer("num_samples", num_samples, 1)
    if not isinstance(temperature, Tensor) or temperature.numel() != 1 or temperature.device != weights.device:
        raise ValueError(f"temperature must be a tensor of one value on {weights.device}")
    require_scalar("seed", seed, True, weights.device)
    samples = weights.new_empty(batch_size, num_samples, dtype=torch.int64)
    return (samples, weights.new_empty(batch_size, vocab_size, dtype=torch.float32)) if return_logits else samples
