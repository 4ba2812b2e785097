"""Radix selection on keys that order like the floats. No candidates are buffered, and no program waits for another.

For long rows, `state` holds each row's two output counters, then a histogram for each digit of 8, 12 and 12 bits.
"""

import triton
import triton.language as tl

STATE = tl.constexpr(16 + 256 + 2 * 4096)


@triton.jit
def _length(seq_lens: tl.tensor, next_n: tl.tensor, row: tl.tensor) -> tl.tensor:
    return tl.maximum(tl.load(seq_lens + row // next_n) - next_n + row % next_n + 1, 0)


@triton.jit
def _keys(row: tl.tensor, step: tl.tensor, columns: tl.tensor, valid: tl.tensor) -> tl.tensor:
    """Columns that are not valid get 0, below every number."""
    values = tl.load(row + columns.to(tl.int64) * step, mask=valid, other=0.0)
    bits = tl.where(values == 0, 0.0, values).to(tl.int32, bitcast=True)
    return tl.where(valid, bits ^ (bits >> 31 | -2147483648), 0).to(tl.uint32, bitcast=True)


@triton.jit
def _digit(counts: tl.tensor, wanted: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The bin of the wanted-th largest key, and that key's rank within it."""
    above = tl.sum(counts, 0) - tl.cumsum(counts, 0) >= wanted
    digit = tl.sum(above.to(tl.int32), 0)
    return digit.to(tl.uint32), wanted - tl.sum(tl.where(tl.arange(0, counts.shape[0]) > digit, counts, 0), 0)


@triton.jit
def _write(indices: tl.tensor, columns: tl.tensor, chosen: tl.tensor, start: tl.tensor, stop: tl.tensor) -> None:
    slots = start + tl.cumsum(chosen.to(tl.int32), 0) - 1
    tl.store(indices + slots, columns, mask=chosen & (slots < stop))


@triton.jit
def _write_all(indices: tl.tensor, length: tl.tensor, k: tl.tensor) -> None:
    for start in range(0, k, 1024):
        slots = start + tl.arange(0, 1024)
        tl.store(indices + slots, tl.where(slots < length, slots, -1), mask=slots < k)


@triton.jit(do_not_specialize=["k"])
def select_short(
    logits: tl.tensor, row_stride: tl.tensor, step: tl.tensor, seq_lens: tl.tensor, next_n: tl.tensor, k: tl.tensor,
    indices: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The row stays in registers, and each count settles one bit of the cut."""
    row = tl.program_id(0).to(tl.int64)
    length, columns = _length(seq_lens, next_n, row), tl.arange(0, BLOCK)
    indices += row * k
    if length <= k:
        _write_all(indices, length, k)
    else:
        keys = _keys(logits + row * row_stride, step, columns, columns < length)
        cut, bit = tl.full((), 0, tl.uint32), tl.full((), 1 << 31, tl.uint32)
        while bit != 0:
            count = tl.sum((keys >= cut | bit).to(tl.int32), 0)
            cut = tl.where(count >= k, cut | bit, cut)
            bit = tl.where(count == k, bit ^ bit, bit >> 1)
        _write(indices, columns, keys > cut, 0, k)
        _write(indices, columns, (keys == cut) & (columns < length), tl.sum((keys > cut).to(tl.int32), 0), k)


@triton.jit(do_not_specialize=["k"])
def select_long(
    logits: tl.tensor, row_stride: tl.tensor, step: tl.tensor, seq_lens: tl.tensor, next_n: tl.tensor, k: tl.tensor,
    indices: tl.tensor, state: tl.tensor, chunks: tl.tensor,
    BLOCK: tl.constexpr, STAGE: tl.constexpr,
) -> None:  # fmt: skip
    """Stages 0 to 2 each count one digit, among the keys that match the earlier ones. Stage 3 writes the result."""
    row, start = (tl.program_id(0) // chunks).to(tl.int64), tl.program_id(0) % chunks * BLOCK
    length, columns = _length(seq_lens, next_n, row), start + tl.arange(0, BLOCK)
    indices += row * k
    state += row * STATE
    if length <= k:
        if STAGE == 3 and start == 0:
            _write_all(indices, length, k)
    elif start < length:
        valid = columns < length
        keys = _keys(logits + row * row_stride, step, columns, valid)
        if STAGE == 0:
            counts = tl.histogram((keys >> 24).to(tl.int32), 256)
            tl.atomic_add(state + 16 + tl.arange(0, 256), counts, mask=counts > 0, sem="relaxed")
        else:
            cut, wanted = _digit(tl.load(state + 16 + tl.arange(0, 256)), k)
            for earlier in tl.static_range(STAGE - 1):
                digit, wanted = _digit(tl.load(state + 272 + 4096 * earlier + tl.arange(0, 4096)), wanted)
                cut = cut << 12 | digit
            if STAGE < 3:
                prefix = keys >> (24 - 12 * STAGE)
                bins = state + 272 + 4096 * (STAGE - 1) + (prefix & 4095).to(tl.int32)
                tl.atomic_add(bins, 1, mask=valid & (prefix >> 12 == cut), sem="relaxed")
            else:
                larger, equal = keys > cut, valid & (keys == cut)
                _write(indices, columns, larger, tl.atomic_add(state, tl.sum(larger.to(tl.int32), 0), sem="relaxed"), k)
                ties = tl.sum(equal.to(tl.int32), 0)
                if ties > 0:
                    _write(indices, columns, equal, k - wanted + tl.atomic_add(state + 1, ties, sem="relaxed"), k)
