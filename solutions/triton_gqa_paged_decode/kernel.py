"""Split-KV attention. Each program takes an equal share of all tokens, whichever sequences own them.

A sequence that crosses a share's edge leaves a partial result in one of the share's two slots:
the first if it began earlier, and else the second.
"""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["batch_size", "share"])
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
    share: tl.tensor,
    scale: tl.tensor,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    kv_head, split = tl.program_id(0), tl.program_id(1)
    first, last = split * share, (split + 1) * share
    sequence = 0
    for start in range(0, batch_size, 512):
        later = start + 1 + tl.arange(0, 512)
        sequence += tl.sum((tl.load(indptr + later, mask=later <= batch_size, other=last) <= first).to(tl.int32), 0)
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
            offsets = (pages[:, None] * KV_HEADS + kv_head) * WIDTH + columns
            keys = tl.load(k_cache + offsets, mask=tokens[:, None] < stop, other=0.0)
            values = tl.load(v_cache + offsets, mask=tokens[:, None] < stop, other=0.0)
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


@triton.jit(do_not_specialize=["share"])
def merge(
    indptr: tl.tensor,
    output: tl.tensor,
    lse: tl.tensor,
    partial_output: tl.tensor,
    partial_lse: tl.tensor,
    share: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    """Finishes one head of a sequence that was split or is empty."""
    row = tl.program_id(0).to(tl.int64)
    begin, end = tl.load(indptr + row // HEADS), tl.load(indptr + row // HEADS + 1)
    first, stop = begin // share, tl.where(begin < end, (end - 1) // share + 1, 0)
    if stop != first + 1:
        columns = tl.arange(0, WIDTH)
        top, total, sums = tl.full((), -float("inf"), tl.float32), 0.0, tl.zeros((WIDTH,), tl.float32)
        for start in range(first, stop, AT_ONCE):
            splits = start + tl.arange(0, AT_ONCE)
            slots = (2 * splits + (splits == first).to(tl.int32)) * HEADS + row % HEADS
            logs = tl.load(partial_lse + slots, mask=splits < stop, other=-float("inf"))
            parts = tl.load(partial_output + slots[:, None] * WIDTH + columns, mask=splits[:, None] < stop, other=0.0)
            highest = tl.maximum(top, tl.max(logs, 0))
            weights, shrink = tl.exp2(logs - highest), tl.exp2(top - highest)
            sums = sums * shrink + tl.sum(parts * weights[:, None], 0)
            top, total = highest, total * shrink + tl.sum(weights, 0)
        tl.store(output + row * WIDTH + columns, sums / tl.maximum(total, 1e-30))
        tl.store(lse + row, top + tl.log2(tl.maximum(total, 1e-30)))
