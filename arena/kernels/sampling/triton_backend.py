"""Top-k and top-p sampling in two Triton launches: summarise every row, then draw from the summaries."""

from typing import Any

import torch
import triton
from torch import Tensor

from ..require import dense_rows, signed
from ..runtime.random_state import random_state
from .triton_kernels import draw, summarise


def execute(call: Any) -> Tensor:
    probs = dense_rows(call.probs)
    top_k, top_p = (getattr(call, name).contiguous() if hasattr(call, name) else None for name in ("top_k", "top_p"))
    batch_size, vocab_size = probs.shape
    samples = torch.empty(batch_size, dtype=torch.int64, device=probs.device)
    if batch_size == 0:
        return samples
    padded = max(triton.next_power_of_2(vocab_size), 1024)
    group = max(padded // 1024, 32)
    groups = padded // group
    scratch = torch.empty((batch_size, 3, groups), dtype=torch.float32, device=probs.device)
    rows = probs, probs.stride(0), vocab_size

    def tile(elements: int) -> int:
        return max(min(elements // group, groups), 1)

    summarise[(batch_size * groups // tile(4096),)](*rows, scratch, groups, group, tile(4096))
    seed, *state = random_state(probs.get_device())
    layout = groups, group, tile(8192)
    draw[(batch_size,)](*rows, top_k, top_p, scratch, samples, signed(seed), *state, *layout, num_warps=4)
    return samples
