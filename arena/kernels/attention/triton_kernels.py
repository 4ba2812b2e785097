"""Split-KV attention. Each program takes an equal share of all tokens, whichever sequences own them.

A sequence that crosses a share's edge leaves a partial result in one of the share's two slots:
the first if it began earlier, and else the second.
"""

import triton
import triton.language as tl


@triton.jit
def _shares(indptr: tl.tensor, batch_size: tl.tensor, splits: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """Where the first share starts, and the length of each. The page list itself may be padded at both ends."""
    origin = tl.load(indptr)
    return origin, tl.maximum(tl.cdiv(tl.load(indptr + batch_size) - origin, splits), TILE)


@triton.jit
def _read(
    cache: tl.tensor, pages: tl.tensor, head: tl.tensor, columns: tl.tensor, real: tl.tensor, STRIDES: tl.constexpr
) -> tl.tensor:
    offsets = pages[:, None] * STRIDES[0] + head.to(tl.int64) * STRIDES[2] + columns.to(tl.int64) * STRIDES[3]
    return tl.load(cache + offsets, mask=real[:, None], other=0.0)


@triton.jit(do_not_specialize=["batch_size", "splits"])
def attend(
    q: tl.tensor,
    k_cache: tl.tensor,
    v_cache: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    output: tl.tensor,
    lse: tl.tensor,
    partial_output: tl.tensor,
    partial_lse: tl.tensor,
    batch_size: tl.tensor,
    splits: tl.tensor,
    scale: tl.tensor,
    device_scale: tl.tensor,
    K_STRIDES: tl.constexpr,
    V_STRIDES: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    kv_head, split = tl.program_id(0), tl.program_id(1)
    if device_scale is not None:
        scale *= tl.load(device_scale)
    origin, share = _shares(indptr, batch_size, splits, TILE)
    first, last = origin + split * share, origin + (split + 1) * share
    sequence = 0
    for start in range(0, batch_size, 512):
        later = start + 1 + tl.arange(0, 512)
        ends = tl.load(indptr + later, mask=later <= batch_size, other=2**31 - 1)
        sequence += tl.sum((ends <= first).to(tl.int32), 0)
    heads, columns = kv_head * GROUP + tl.arange(0, ROWS), tl.arange(0, WIDTH)[None, :]
    real = tl.arange(0, ROWS) < GROUP
    begin = tl.load(indptr + sequence)
    while (sequence < batch_size) & (begin < last):
        end = tl.load(indptr + sequence + 1)
        rows = tl.cast(sequence, tl.int64) * KV_HEADS * GROUP + heads
        query = tl.load(q + rows[:, None] * WIDTH + columns, mask=real[:, None], other=0.0)
        top, total = tl.full((ROWS,), -float("inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
        sums = tl.zeros((ROWS, WIDTH), tl.float32)
        stop = tl.minimum(end, last)
        for tile in range(tl.maximum(begin, first), stop, TILE):
            tokens = tile + tl.arange(0, TILE)
            pages = tl.load(indices + tokens, mask=tokens < stop, other=0).to(tl.int64)
            keys = _read(k_cache, pages, kv_head, columns, tokens < stop, K_STRIDES)
            values = _read(v_cache, pages, kv_head, columns, tokens < stop, V_STRIDES)
            scores = tl.where(tokens[None, :] < stop, tl.dot(query, tl.trans(keys)) * scale, -float("inf"))
            highest = tl.maximum(top, tl.max(scores, 1))
            weights, shrink = tl.exp2(scores - highest[:, None]), tl.exp2(top - highest)
            sums = tl.dot(weights.to(values.dtype), values, sums * shrink[:, None])
            top, total = highest, total * shrink + tl.sum(weights, 1)
        sums, top = sums / tl.maximum(total, 1e-30)[:, None], top + tl.log2(tl.maximum(total, 1e-30))
        if (begin >= first) & (end <= last):
            tl.store(output + rows[:, None] * WIDTH + columns, sums, mask=real[:, None])
            tl.store(lse + rows, top, mask=real)
        else:
            slots = (2 * split + (begin >= first).to(tl.int32)) * KV_HEADS * GROUP + heads
            tl.store(partial_output + slots[:, None] * WIDTH + columns, sums, mask=real[:, None])
            tl.store(partial_lse + slots, top, mask=real)
        sequence += 1
        begin = end


@triton.jit(do_not_specialize=["batch_size", "splits"])
def merge(
    indptr: tl.tensor,
    output: tl.tensor,
    lse: tl.tensor,
    partial_output: tl.tensor,
    partial_lse: tl.tensor,
    batch_size: tl.tensor,
    splits: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    """Finishes one head of a sequence that was split or is empty."""
    row = tl.program_id(0).to(tl.int64)
    origin, share = _shares(indptr, batch_size, splits, TILE)
    begin, end = tl.load(indptr + row // HEADS) - origin, tl.load(indptr + row // HEADS + 1) - origin
    first, stop = begin // share, tl.where(begin < end, (end - 1) // share + 1, 0)
    if stop != first + 1:
        columns = tl.arange(0, WIDTH)
        top, total, sums = tl.full((), -float("inf"), tl.float32), 0.0, tl.zeros((WIDTH,), tl.float32)
        for start in range(first, stop, AT_ONCE):
            split = start + tl.arange(0, AT_ONCE)
            slots = (2 * split + (split == first).to(tl.int32)) * HEADS + row % HEADS
            logs = tl.load(partial_lse + slots, mask=split < stop, other=-float("inf"))
            parts = tl.load(partial_output + slots[:, None] * WIDTH + columns, mask=split[:, None] < stop, other=0.0)
            highest = tl.maximum(top, tl.max(logs, 0))
            weights, shrink = tl.exp2(logs - highest), tl.exp2(top - highest)
            sums = sums * shrink + tl.sum(parts * weights[:, None], 0)
            top, total = highest, total * shrink + tl.sum(weights, 0)
        tl.store(output + row * WIDTH + columns, sums / tl.maximum(total, 1e-30))
        tl.store(lse + row, top + tl.log2(tl.maximum(total, 1e-30)))
