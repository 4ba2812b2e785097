"""Top-k and top-p sampling in two Triton launches: summarise every row, then draw from the summaries."""

import torch
import triton
from torch import Tensor

from .arguments import checked
from .random_state import random_state
from .triton_kernels import draw, summarise


def top_k_sampling(probs: Tensor, top_k: Tensor) -> Tensor:
    return sample(probs, top_k, None)


def top_p_sampling(probs: Tensor, top_p: Tensor) -> Tensor:
    return sample(probs, None, top_p)


def top_k_top_p_sampling(probs: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    return sample(probs, top_k, top_p)


def sample(probs: Tensor, top_k: Tensor | None, top_p: Tensor | None) -> Tensor:
    probs, top_k, top_p = checked(probs, top_k, top_p)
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

    with torch.cuda.device_of(probs):
        summarise[(batch_size * groups // tile(4096),)](*rows, scratch, groups, group, tile(4096))
        state = random_state(probs)
        draw[(batch_size,)](*rows, top_k, top_p, scratch, samples, *state, groups, group, tile(8192), num_warps=4)
    return samples
