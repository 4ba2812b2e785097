"""Two Triton launches: summarise every row, then draw from the summaries."""

import torch
import triton
from torch import Tensor

from . import kernel
from .arguments import per_row, random_state, rows


def sample(probs: Tensor, top_k: Tensor | None, top_p: Tensor | None) -> Tensor:
    probs = rows(probs)
    filters = per_row("top_k", top_k, torch.int32, probs), per_row("top_p", top_p, torch.float32, probs)
    batch_size, vocab_size = probs.shape
    samples = torch.empty(batch_size, dtype=torch.int64, device=probs.device)
    if batch_size == 0:
        return samples
    padded = max(triton.next_power_of_2(vocab_size), 1024)
    group = max(padded // 1024, 32)
    groups = padded // group
    scratch = torch.empty((batch_size, 3, groups), dtype=torch.float32, device=probs.device)
    source = probs, probs.stride(0), vocab_size

    def tile(elements: int) -> int:
        return max(min(elements // group, groups), 1)

    with torch.cuda.device_of(probs):
        kernel.summarise[(batch_size * groups // tile(4096),)](*source, scratch, groups, group, tile(4096))
        kernel.sample[(batch_size,)](
            *source, *filters, scratch, samples, *random_state(probs.device), groups, group, tile(8192), num_warps=4
        )
    return samples
