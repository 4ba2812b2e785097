"""Paged attention in two Triton launches, with no planning step on the host."""

import math
from collections.abc import Callable
from typing import Any

import torch
import triton

from .arguments import attention_of, returned
from .triton_kernels import attend, merge

TILE, MOST_ROWS = 64, 32
PROGRAMS_A_MULTIPROCESSOR = 3


def plan(call: Any) -> Callable[[Any], Any]:
    if not 0 < call.q.shape[-1] <= 256:
        raise NotImplementedError("needs heads of up to 256 dimensions")
    if call.q.is_cuda and call.k_cache.element_size() == 1 and torch.cuda.get_device_capability() < (8, 9):
        raise NotImplementedError("needs an Ada GPU, or a later one, for float8")
    return _execute


def _execute(call: Any) -> Any:
    given = attention_of(call)
    q, queries, paged = given.q, given.queries, given.lse is None
    (heads, head_dim), (_, page, kv_heads, _) = q.shape[-2:], given.k_cache.shape
    batch_size, most_tokens = len(given.lengths) - (not paged), given.table.numel() * page
    if q.numel() == 0 or batch_size == 0:
        return returned(call, given)
    indptr = given.lengths  # divides the list of all visible tokens among the sequences
    if paged:
        visible = given.lengths.clamp(0, min(given.window + queries - 1, given.table.shape[1] * page))
        indptr = torch.nn.functional.pad(visible, (1, 0)).cumsum(0, dtype=torch.int32)
    lse = q.new_empty(q.shape[:-1], dtype=torch.float32) if given.lse is None else given.lse
    multiprocessors = torch.cuda.get_device_properties(q.device).multi_processor_count if q.is_cuda else 4
    group = heads // kv_heads
    rows = min(max(triton.next_power_of_2(queries * group), 16), MOST_ROWS)
    row_sets = triton.cdiv(queries * group, rows)
    programs = PROGRAMS_A_MULTIPROCESSOR * multiprocessors
    splits = max(min(programs // (kv_heads * row_sets), triton.cdiv(most_tokens, TILE)), 1)
    common = {
        "indptr": indptr,
        "q_starts": given.q_starts,
        "output": given.output,
        "lse": lse,
        "partial_output": lse.new_empty(2 * splits, queries, heads, head_dim),
        "partial_lse": lse.new_empty(2 * splits, queries, heads),
        "batch_size": batch_size,
        "splits": splits,
        "QUERIES": queries,
        "HEAD": head_dim,
        "WIDTH": max(triton.next_power_of_2(head_dim), 16),
        "TILE": TILE,
    }
    attend[(kv_heads, row_sets, splits)](
        q=q.contiguous(),
        k_cache=given.k_cache,
        v_cache=given.v_cache,
        table=given.table,
        table_stride=given.table.stride(0) * paged,
        lengths=given.lengths if paged else None,
        window=given.window,
        scale=given.scale * math.log2(math.e),
        device_scale=given.device_scale,
        cap=given.soft_cap * math.log2(math.e) or None,
        sinks=given.sinks,
        kv_scales=given.kv_scales,
        K_STRIDES=given.k_cache.stride(),
        V_STRIDES=given.v_cache.stride(),
        PAGE=page,
        KV_HEADS=kv_heads,
        GROUP=group,
        ROWS=rows,
        num_stages=3 if head_dim <= 128 else 2,
        **common,
    )
    at_once = min(triton.next_power_of_2(triton.cdiv(2 * splits, batch_size) + 1), 64)
    merge[(batch_size * queries * heads,)](HEADS=heads, AT_ONCE=at_once, num_warps=2, **common)
    return returned(call, given)
