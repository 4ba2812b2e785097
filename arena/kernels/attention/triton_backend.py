"""Split-KV attention in two launches. Each program takes an equal share of all tokens, whichever sequences own them.

A sequence that crosses a share's edge leaves a partial result in one of the share's two slots:
the first if it began earlier, and else the second. WIDTH is HEAD, rounded up to a power of two.
"""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

from .arguments import LOG2_E, attention_of, returned

TILE, MOST_ROWS = 64, 32
PROGRAMS_A_MULTIPROCESSOR = 3
LOWEST = tl.constexpr(-3e38)  # finite, so that differences are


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


@triton.jit
def _shares(indptr: tl.tensor, batch_size: tl.tensor, splits: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """Where the first share starts, and the length of each. The page list itself may be padded at both ends."""
    origin = tl.load(indptr)
    return origin, tl.maximum(tl.cdiv(tl.load(indptr + batch_size) - origin, splits), TILE)


@triton.jit
def _new_tokens(q_starts: tl.tensor, sequence: tl.tensor, QUERIES: tl.constexpr) -> tl.tuple:
    """Where those of a sequence begin in q, and how many they are."""
    start, end = sequence * QUERIES, (sequence + 1) * QUERIES
    if q_starts is not None:
        start, end = tl.load(q_starts + sequence), tl.load(q_starts + sequence + 1)
    return tl.cast(start, tl.int64), tl.minimum(end - start, QUERIES)


@triton.jit
def _read(cache: tl.tensor, place: tl.tuple, columns: tl.tensor, real: tl.tensor, STRIDES: tl.constexpr) -> tl.tensor:
    pages, slots, head = place
    rows = pages.to(tl.int64) * STRIDES[0] + slots.to(tl.int64) * STRIDES[1] + head.to(tl.int64) * STRIDES[2]
    return tl.load(cache + rows[:, None] + columns.to(tl.int64) * STRIDES[3], mask=real, other=0.0)


@triton.jit(do_not_specialize=["batch_size", "splits", "table_stride", "window"])
def attend(
    q: tl.tensor, k_cache: tl.tensor, v_cache: tl.tensor, indptr: tl.tensor, table: tl.tensor,
    table_stride: tl.tensor, lengths: tl.tensor, window: tl.tensor, q_starts: tl.tensor, output: tl.tensor,
    lse: tl.tensor, partial_output: tl.tensor, partial_lse: tl.tensor, batch_size: tl.tensor, splits: tl.tensor,
    scale: tl.tensor, device_scale: tl.tensor, cap: tl.tensor, sinks: tl.tensor, kv_scales: tl.tensor,
    K_STRIDES: tl.constexpr, V_STRIDES: tl.constexpr, PAGE: tl.constexpr, KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr, QUERIES: tl.constexpr, ROWS: tl.constexpr, HEAD: tl.constexpr,
    WIDTH: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """A row is one head of one new token. Without `lengths`, the table is one list of pages for all sequences."""
    kv_head, own, split = tl.program_id(0), tl.program_id(1) * ROWS + tl.arange(0, ROWS), tl.program_id(2)
    if device_scale is not None:
        scale *= tl.load(device_scale)
    if kv_scales is not None:
        scale *= tl.load(kv_scales)
    origin, share = _shares(indptr, batch_size, splits, TILE)
    first, last = origin + split * share, origin + (split + 1) * share
    sequence = 0
    for start in range(0, batch_size, 512):
        later = start + 1 + tl.arange(0, 512)
        ends = tl.load(indptr + later, mask=later <= batch_size, other=2**31 - 1)
        sequence += tl.sum((ends <= first).to(tl.int32), 0)
    heads, columns = kv_head * GROUP + own % GROUP, tl.arange(0, WIDTH)[None, :]
    places = own // GROUP * KV_HEADS * GROUP + heads
    begin = tl.load(indptr + sequence)
    while (sequence < batch_size) & (begin < last):
        end = tl.load(indptr + sequence + 1)
        first_query, queries = _new_tokens(q_starts, sequence, QUERIES)
        rows, real = first_query * KV_HEADS * GROUP + places, own < queries * GROUP
        query = tl.load(q + rows[:, None] * HEAD + columns, mask=real[:, None] & (columns < HEAD), other=0.0)
        top, total = tl.full((ROWS,), LOWEST, tl.float32), tl.zeros((ROWS,), tl.float32)
        if sinks is not None:  # they count in the share that begins the sequence
            sink = tl.maximum(tl.load(sinks + heads) * 1.4426950408889634, LOWEST)
            top, total = tl.where(begin >= first, sink, top), total + (begin >= first).to(tl.float32)
        sums = tl.zeros((ROWS, WIDTH), tl.float32)
        stop, length = tl.minimum(end, last), end if lengths is None else tl.load(lengths + sequence)
        own_pages = table + tl.cast(sequence, tl.int64) * table_stride
        for tile in range(tl.maximum(begin, first), stop, TILE):
            listed = tile + tl.arange(0, TILE)
            tokens = listed + (length - end)
            exists = (listed < stop) & (length - queries - tokens < window)  # older ones may hold NaN
            place = tl.load(own_pages + tokens // PAGE, mask=exists, other=0), tokens % PAGE, kv_head
            keys = _read(k_cache, place, columns, exists[:, None] & (columns < HEAD), K_STRIDES).to(query.dtype)
            values = _read(v_cache, place, columns, exists[:, None] & (columns < HEAD), V_STRIDES).to(query.dtype)
            ages = (length - queries + own // GROUP)[:, None] - tokens[None, :]
            seen = exists[None, :] & (ages >= 0) & (ages < window)
            scores = tl.dot(query, tl.trans(keys)) * scale
            if cap is not None:
                scores = cap * (2 * tl.sigmoid(2 * scores / cap) - 1)  # tanh
            scores = tl.where(seen, scores, -float("inf"))
            highest = tl.maximum(top, tl.max(scores, 1))
            weights, shrink = tl.exp2(scores - highest[:, None]), tl.exp2(top - highest)
            sums = tl.dot(weights.to(values.dtype), values, sums * shrink[:, None])
            top, total = highest, total * shrink + tl.sum(weights, 1)
        sums, top = sums / tl.maximum(total, 1e-30)[:, None], top + tl.log2(tl.maximum(total, 1e-30))
        if kv_scales is not None:
            sums *= tl.load(kv_scales + 1)
        if (begin >= first) & (end <= last):
            tl.store(output + rows[:, None] * HEAD + columns, sums, mask=real[:, None] & (columns < HEAD))
            tl.store(lse + rows, top, mask=real)
        else:
            slots = (2 * split + (begin >= first).to(tl.int32)) * QUERIES * KV_HEADS * GROUP + places
            tl.store(partial_output + slots[:, None] * HEAD + columns, sums, mask=real[:, None] & (columns < HEAD))
            tl.store(partial_lse + slots, top, mask=real)
        sequence += 1
        begin = end


@triton.jit(do_not_specialize=["batch_size", "splits"])
def merge(
    indptr: tl.tensor, q_starts: tl.tensor, output: tl.tensor, lse: tl.tensor, partial_output: tl.tensor,
    partial_lse: tl.tensor, batch_size: tl.tensor, splits: tl.tensor,
    HEADS: tl.constexpr, QUERIES: tl.constexpr, HEAD: tl.constexpr,
    WIDTH: tl.constexpr, TILE: tl.constexpr, AT_ONCE: tl.constexpr,
) -> None:  # fmt: skip
    """Finishes one row of a sequence that was split or is empty."""
    origin, share = _shares(indptr, batch_size, splits, TILE)
    sequence, own = tl.program_id(0) // (QUERIES * HEADS), tl.program_id(0) % (QUERIES * HEADS)
    first_query, queries = _new_tokens(q_starts, sequence, QUERIES)
    row = first_query * HEADS + own
    begin, end = tl.load(indptr + sequence) - origin, tl.load(indptr + sequence + 1) - origin
    first, stop = begin // share, tl.where(begin < end, (end - 1) // share + 1, 0)
    if (stop != first + 1) & (own < queries * HEADS):
        columns = tl.arange(0, WIDTH)
        top, total, sums = tl.full((), -float("inf"), tl.float32), 0.0, tl.zeros((WIDTH,), tl.float32)
        for start in range(first, stop, AT_ONCE):
            split = start + tl.arange(0, AT_ONCE)
            slots = (2 * split + (split == first).to(tl.int32)) * QUERIES * HEADS + own
            logs = tl.load(partial_lse + slots, mask=split < stop, other=-float("inf"))
            present = (split[:, None] < stop) & (columns < HEAD)
            parts = tl.load(partial_output + slots[:, None] * HEAD + columns, mask=present, other=0.0)
            highest = tl.maximum(top, tl.max(logs, 0))
            weights, shrink = tl.exp2(logs - highest), tl.exp2(top - highest)
            sums = sums * shrink + tl.sum(parts * weights[:, None], 0)
            top, total = highest, total * shrink + tl.sum(weights, 0)
        tl.store(output + row * HEAD + columns, sums / tl.maximum(total, 1e-30), mask=columns < HEAD)
        tl.store(lse + row, top + tl.log2(tl.maximum(total, 1e-30)))
