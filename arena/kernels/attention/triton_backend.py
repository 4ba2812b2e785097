"""Paged attention in two Triton launches, with no planning step on the host."""

from collections.abc import Callable
from typing import Any

import torch
import triton

from .arguments import LOG2_E, attention_of, returned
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
    partials = lse.new_empty(2 * splits, queries, heads, head_dim), lse.new_empty(2 * splits, queries, heads)
    results = given.q_starts, given.output, lse, *partials, batch_size, splits
    pages = indptr, given.table, given.table.stride(0) * paged, given.lengths if paged else None, given.window
    factors = given.scale * LOG2_E, given.device_scale, given.soft_cap * LOG2_E or None, given.sinks, given.kv_scales
    layout = given.k_cache.stride(), given.v_cache.stride(), page, kv_heads, group, queries, rows
    tile, stages = (head_dim, max(triton.next_power_of_2(head_dim), 16), TILE), 3 if head_dim <= 128 else 2
    vectors = q.to(given.output.dtype).contiguous(), given.k_cache, given.v_cache
    attend[kv_heads, row_sets, splits](*vectors, *pages, *results, *factors, *layout, *tile, num_stages=stages)
    at_once = min(triton.next_power_of_2(triton.cdiv(2 * splits, batch_size) + 1), 64)
    merge[(batch_size * queries * heads,)](indptr, *results, heads, queries, *tile, at_once, num_warps=2)
    return returned(call, given)
