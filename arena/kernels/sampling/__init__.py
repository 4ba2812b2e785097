"""Top-k and top-p sampling from probabilities. One set of backends serves all three operators."""

import torch
from torch import Tensor

from ..operator import operator
from ..require import require_rows, require_tensor


@operator(draws=True)
def top_k_sampling(probs: Tensor, top_k: Tensor) -> Tensor:
    """Draws a token from each row's `top_k` most probable."""
    return _samples(probs, top_k=top_k)


@operator(draws=True)
def top_p_sampling(probs: Tensor, top_p: Tensor) -> Tensor:
    """Draws a token from each row's nucleus of mass `top_p`."""
    return _samples(probs, top_p=top_p)


@operator(draws=True)
def top_k_top_p_sampling(probs: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    """Draws a token from the nucleus of each row's `top_k` most probable."""
    return _samples(probs, top_k=top_k, top_p=top_p)


def _samples(probs: Tensor, **filters: Tensor) -> Tensor:
    batch_size, _ = require_rows("probs", probs, [torch.float32])
    for name, values in filters.items():
        require_tensor(name, values, [torch.int32 if name == "top_k" else torch.float32], (batch_size,), probs.device)
    return probs.new_empty(batch_size, dtype=torch.int64)
