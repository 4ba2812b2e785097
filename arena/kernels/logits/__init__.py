"""A serving engine's sampler."""

import torch
from torch import Tensor

from ..operator import operator
from ..require import FLOATS, INTEGERS, require_integer, require_rows, require_tensor

MOST_LOGPROBS = 20


@operator()
def sample_from_logits(
    logits: Tensor,
    temperature: Tensor,
    min_p: Tensor,
    top_k: Tensor,
    top_p: Tensor,
    seed: Tensor,
    pos: Tensor,
    allowed: Tensor | None = None,
    num_logprobs: int | None = None,
    slots: Tensor | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """Each row's token under its own settings. With `num_logprobs`: tokens, logprob_ids, logprobs and ranks.

    With `slots`, row b takes entry slots[b] of the four settings and of `seed`. Those five may be in pinned memory.
    """
    (batch_size, vocab_size), device = require_rows("logits", logits, FLOATS), logits.device
    require_tensor("pos", pos, [torch.int64], (batch_size,), device)
    entries = batch_size
    if slots is not None:
        require_tensor("slots", slots, INTEGERS, (batch_size,), device)
        (entries,) = require_tensor("temperature", temperature, [torch.float32], (None,))
    settings = {"temperature": temperature, "min_p": min_p, "top_k": top_k, "top_p": top_p, "seed": seed}
    for name, values in settings.items():
        dtype = {"top_k": torch.int32, "seed": torch.int64}.get(name, torch.float32)
        require_tensor(name, values, [dtype], (entries,), None if _is_mapped(values, device) else device)
    if allowed is not None:
        require_tensor("allowed", allowed, [torch.int32], (batch_size, (vocab_size + 31) // 32), device)
    tokens = pos.new_empty(batch_size)
    if num_logprobs is None:
        return tokens
    require_integer("num_logprobs", num_logprobs, 0, min(MOST_LOGPROBS, vocab_size))
    return tokens, *empty_logprobs(logits, num_logprobs)


def empty_logprobs(logits: Tensor, num_logprobs: int) -> tuple[Tensor, Tensor, Tensor]:
    """The ids, their log-probabilities, and the ranks."""
    ids = logits.new_empty(logits.shape[0], 1 + num_logprobs, dtype=torch.int64)
    return ids, torch.empty_like(ids, dtype=torch.float32), ids.new_empty(logits.shape[0])


def _is_mapped(values: Tensor, device: torch.device) -> bool:
    """Whether a kernel can read it on the host. A fake tensor cannot say if it is pinned, so the real call decides."""
    on_host = isinstance(values, Tensor) and values.is_cpu and device.type == "cuda" and values.is_contiguous()
    return on_host and (type(values) is not Tensor or values.is_pinned())
