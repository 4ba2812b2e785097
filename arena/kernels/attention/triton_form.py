"""Paged decode attention in two Triton launches, with no planning step."""

import math

import torch
import triton
from torch import Tensor

from .arguments import checked_scale
from .triton_kernels import attend, merge

TILE = 64
PROGRAMS_A_MULTIPROCESSOR = 3
STAGES = 3


def gqa_paged_decode(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float | Tensor
) -> tuple[Tensor, Tensor]:
    scale, device_scale = checked_scale(q, k_cache, v_cache, kv_indptr, kv_indices, sm_scale)
    (batch_size, heads, head_dim), kv_heads = q.shape, k_cache.shape[2]
    if head_dim not in (16, 32, 64, 128, 256):
        raise NotImplementedError("needs heads of 16, 32, 64, 128 or 256 dimensions")
    output, lse = q.new_empty(q.shape), q.new_empty(batch_size, heads, dtype=torch.float32)
    if output.numel() == 0:
        return output, lse
    multiprocessors = torch.cuda.get_device_properties(q.device).multi_processor_count if q.is_cuda else 4
    splits = max(min(PROGRAMS_A_MULTIPROCESSOR * multiprocessors // kv_heads, triton.cdiv(len(kv_indices), TILE)), 1)
    common = {
        "indptr": kv_indptr.contiguous(),
        "output": output,
        "lse": lse,
        "partial_output": lse.new_empty(2 * splits, heads, head_dim),
        "partial_lse": lse.new_empty(2 * splits, heads),
        "batch_size": batch_size,
        "splits": splits,
        "WIDTH": head_dim,
        "TILE": TILE,
    }
    group = heads // kv_heads
    with torch.cuda.device_of(q):
        attend[(kv_heads, splits)](
            q=q.contiguous(),
            k_cache=k_cache,
            v_cache=v_cache,
            indices=kv_indices.contiguous(),
            scale=scale * math.log2(math.e),
            device_scale=device_scale,
            K_STRIDES=k_cache.stride(),
            V_STRIDES=v_cache.stride(),
            KV_HEADS=kv_heads,
            GROUP=group,
            ROWS=max(triton.next_power_of_2(group), 16),
            num_stages=STAGES,
            **common,
        )
        at_once = min(triton.next_power_of_2(triton.cdiv(2 * splits, batch_size) + 1), 64)
        merge[(batch_size * heads,)](HEADS=heads, AT_ONCE=at_once, num_warps=2, **common)
    return output, lse
