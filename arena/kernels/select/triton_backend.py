"""Per-row top-k by radix selection, in one launch for short rows and four for long ones. No program waits for another.

For long rows, `state` holds each row's two output counters, then a histogram for each digit of 8, 12 and 12 bits.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..triton_math import key_of

LONGEST_SHORT_ROW, CHUNK = 32768, 4096
STATE, LAST_STAGE = tl.constexpr(16 + 256 + 2 * 4096), tl.constexpr(3)


def execute(call: Any) -> Tensor:
    logits, seq_lens, (rows, columns) = call.logits, call.seq_lens, call.logits.shape
    indices = seq_lens.new_empty(rows, call.top_k)
    if indices.numel() == 0:
        return indices
    arguments = logits, *logits.stride(), seq_lens.contiguous(), int(call.next_n), int(call.top_k), indices
    if columns <= LONGEST_SHORT_ROW:
        block = max(triton.next_power_of_2(columns), 1024)
        select[(rows,)](*arguments, None, 1, block, LAST_STAGE.value, num_warps=min(block // 512, 32))
    else:
        state, chunks = seq_lens.new_zeros(rows, STATE.value), triton.cdiv(columns, CHUNK)
        for stage in range(LAST_STAGE.value + 1):
            select[(rows * chunks,)](*arguments, state, chunks, CHUNK, stage, num_warps=8)
    return indices


@triton.jit(do_not_specialize=["k"])
def select(
    logits: tl.tensor, row_stride: tl.tensor, step: tl.tensor, seq_lens: tl.tensor, next_n: tl.tensor, k: tl.tensor,
    indices: tl.tensor, state: tl.tensor, chunks: tl.tensor, BLOCK: tl.constexpr, STAGE: tl.constexpr,
) -> None:  # fmt: skip
    row, start = (tl.program_id(0) // chunks).to(tl.int64), tl.program_id(0) % chunks * BLOCK
    length, columns = tl.load(seq_lens + row // next_n) - next_n + row % next_n + 1, start + tl.arange(0, BLOCK)
    if length <= k:
        if STAGE == LAST_STAGE and start == 0:
            for first in range(0, k, 1024):
                slots = first + tl.arange(0, 1024)
                tl.store(indices + row * k + slots, tl.where(slots < length, slots, -1), mask=slots < k)
    elif start < length:
        valid = columns < length
        values = tl.load(logits + row * row_stride + columns.to(tl.int64) * step, mask=valid, other=0.0)
        keys = tl.where(valid, key_of(values), 0).to(tl.uint32)  # 0 lies below every number
        if state is None:
            _select_by_bits(keys, columns, valid, k, indices + row * k)
        else:
            _select_by_digits(keys, columns, valid, k, indices + row * k, state + row * STATE, STAGE)


@triton.jit
def _select_by_bits(keys: tl.tensor, columns: tl.tensor, valid: tl.tensor, k: tl.tensor, indices: tl.tensor) -> None:
    """The whole row is in registers, and each count settles one bit of the cut."""
    cut, bit = tl.full((), 0, tl.uint32), tl.full((), 1 << 31, tl.uint32)
    while bit != 0:
        count = tl.sum((keys >= cut | bit).to(tl.int32), 0)
        cut, bit = tl.where(count >= k, cut | bit, cut), tl.where(count == k, bit ^ bit, bit >> 1)
    _write(indices, columns, keys > cut, 0, k)
    _write(indices, columns, valid & (keys == cut), tl.sum((keys > cut).to(tl.int32), 0), k)


@triton.jit
def _select_by_digits(
    keys: tl.tensor, columns: tl.tensor, valid: tl.tensor, k: tl.tensor, indices: tl.tensor, state: tl.tensor,
    STAGE: tl.constexpr,
) -> None:  # fmt: skip
    """Each stage counts one digit, among the keys that match the earlier ones. The last writes the result."""
    if STAGE == 0:
        counts = tl.histogram((keys >> 24).to(tl.int32), 256)
        tl.atomic_add(state + 16 + tl.arange(0, 256), counts, mask=counts > 0, sem="relaxed")
    else:
        cut, wanted = _digit(tl.load(state + 16 + tl.arange(0, 256)), k)
        for earlier in tl.static_range(STAGE - 1):
            digit, wanted = _digit(tl.load(state + 272 + 4096 * earlier + tl.arange(0, 4096)), wanted)
            cut = cut << 12 | digit
        if STAGE < LAST_STAGE:
            prefix = keys >> (24 - 12 * STAGE)
            bins = state + 272 + 4096 * (STAGE - 1) + (prefix & 4095).to(tl.int32)
            tl.atomic_add(bins, 1, mask=valid & (prefix >> 12 == cut), sem="relaxed")
        else:
            larger, equal = keys > cut, valid & (keys == cut)
            _write(indices, columns, larger, tl.atomic_add(state, tl.sum(larger.to(tl.int32), 0), sem="relaxed"), k)
            ties = tl.sum(equal.to(tl.int32), 0)
            if ties > 0:
                _write(indices, columns, equal, k - wanted + tl.atomic_add(state + 1, ties, sem="relaxed"), k)


@triton.jit
def _digit(counts: tl.tensor, wanted: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The bin of the wanted-th largest key, and that key's rank within it."""
    digit = tl.sum((tl.sum(counts, 0) - tl.cumsum(counts, 0) >= wanted).to(tl.int32), 0)
    return digit.to(tl.uint32), wanted - tl.sum(tl.where(tl.arange(0, counts.shape[0]) > digit, counts, 0), 0)


@triton.jit
def _write(indices: tl.tensor, columns: tl.tensor, chosen: tl.tensor, start: tl.tensor, stop: tl.tensor) -> None:
    slots = start + tl.cumsum(chosen.to(tl.int32), 0) - 1
    tl.store(indices + slots, columns, mask=chosen & (slots < stop))
