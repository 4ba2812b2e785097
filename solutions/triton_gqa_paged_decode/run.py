"""Paged decode attention in two Triton launches, with no planning step."""

import math

import torch
import triton
from torch import Tensor

from . import kernel
from .arguments import HEAD_DIM, prepare

TILE = 64
PROGRAMS_A_PROCESSOR = 3
STAGES = 3


def run(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float
) -> tuple[Tensor, Tensor]:
    q, k_cache, v_cache, kv_indptr, kv_indices, output, lse = prepare(q, k_cache, v_cache, kv_indptr, kv_indices)
    if output.numel() == 0:
        return output, lse
    (batch_size, heads, _), kv_heads = q.shape, k_cache.shape[2]
    processors = torch.cuda.get_device_properties(q.device).multi_processor_count if q.is_cuda else 4
    share = max(triton.cdiv(len(kv_indices), max(PROGRAMS_A_PROCESSOR * processors // kv_heads, 1)), TILE)
    splits = max(triton.cdiv(len(kv_indices), share), 1)
    results = output, lse, lse.new_empty(2 * splits, heads, HEAD_DIM), lse.new_empty(2 * splits, heads)
    group = heads // kv_heads
    with torch.cuda.device_of(q):
        kernel.attend[(kv_heads, splits)](
            *(q, k_cache, v_cache, kv_indptr, kv_indices, *results, batch_size, share, sm_scale * math.log2(math.e)),
            *(kv_heads, group, max(triton.next_power_of_2(group), 16), HEAD_DIM, TILE),
            num_stages=STAGES,
        )
        at_once = min(triton.next_power_of_2(triton.cdiv(2 * splits, batch_size) + 1), 64)
        kernel.merge[(batch_size * heads,)](kv_indptr, *results, share, heads, HEAD_DIM, at_once, num_warps=2)
    return output, lse
