"""Sampling from logits, with a program for each row. A `row` is (its logits, its mask, their number).

Every filter keeps the ranks up to some cut: a logit, and the last id that stays among equal ones. The token is the
winner of a race among those. A filter that refuses a winner refuses all after it too, so the race is rerun before it.
"""

from typing import Any

import triton
import triton.language as tl

from ..require import dense_rows
from ..triton_math import INFINITY, gumbel
from . import empty_logprobs
from .torch_backend import settings_of_rows

LAST = tl.constexpr(2**31 - 1)


def execute(call: Any) -> Any:
    logits, allowed = dense_rows(call.logits), None if call.allowed is None else dense_rows(call.allowed)
    (batch_size, vocab_size), num_logprobs = logits.shape, call.num_logprobs
    tokens = call.pos.new_empty(batch_size)
    logprobs = None if num_logprobs is None else empty_logprobs(logits, num_logprobs)
    rows = logits, logits.stride(0), vocab_size, *settings_of_rows(call), call.pos.contiguous()
    mask = allowed, 0 if allowed is None else allowed.stride(0)
    block = 4096 if logits.is_cuda else triton.next_power_of_2(min(vocab_size, 1 << 17))
    sample[(batch_size,)](*rows, *mask, tokens, int(num_logprobs or 0), *(logprobs or [None] * 3), block, num_warps=16)
    return tokens if logprobs is None else (tokens, *logprobs)


@triton.jit
def _read(row: tl.tuple, ids: tl.tensor) -> tl.tensor:
    logits, allowed, size = row
    values = tl.load(logits + ids, mask=ids < size, other=0.0).to(tl.float32)
    real = (ids < size) & (values == values)
    if allowed.dtype.is_ptr():
        real &= (tl.load(allowed + ids // 32, mask=ids < size, other=0) >> (ids % 32)) & 1 != 0
    return tl.where(real, values, -INFINITY)


@triton.jit
def _mixed(state: tl.tensor, word: tl.tensor) -> tl.tensor:
    """MurmurHash3's round for one word."""
    scrambled = word.to(tl.uint32) * 0xCC9E2D51
    state ^= (scrambled << 15 | scrambled >> 17) * 0x1B873593
    return (state << 13 | state >> 19) * 5 + 0xE6546B64


@triton.jit
def _gumbel(state: tl.tensor, ids: tl.tensor) -> tl.tensor:
    bits = _mixed(state, ids) ^ 16
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return gumbel(bits ^ (bits >> 16))


@triton.jit
def _reaches(values: tl.tensor, ids: tl.tensor, logit: tl.tensor, last: tl.tensor) -> tl.tensor:
    return (values > logit) | ((values == logit) & (ids <= last))


@triton.jit
def _first_after(row: tl.tuple, logit: tl.tensor, token: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """The token that ranks next after this one."""
    best, where = tl.full((BLOCK,), -INFINITY, tl.float32), tl.full((BLOCK,), LAST, tl.int32)
    for start in range(0, row[2], BLOCK):
        ids = start + tl.arange(0, BLOCK)
        values = _read(row, ids)
        better = ~_reaches(values, ids, logit, token) & (ids < row[2]) & ((values > best) | (where == LAST))
        best, where = tl.where(better, values, best), tl.where(better, ids, where)
    top = tl.max(best, 0)
    return top, tl.min(tl.where(best == top, where, LAST), 0)


@triton.jit
def _tally(row: tl.tuple, cut: tl.tuple, softmax: tl.tuple, BLOCK: tl.constexpr) -> tl.tuple:
    """The number and the mass of the tokens that reach a cut, their least logit, and the largest of the others."""
    counts, masses = tl.zeros((BLOCK,), tl.int32), tl.zeros((BLOCK,), tl.float32)
    least, next_best = tl.full((BLOCK,), INFINITY, tl.float32), tl.full((BLOCK,), -INFINITY, tl.float32)
    for start in range(0, row[2], BLOCK):
        ids = start + tl.arange(0, BLOCK)
        values = _read(row, ids)
        inside = _reaches(values, ids, cut[0], cut[1]) & (ids < row[2])
        counts += inside.to(tl.int32)
        masses += tl.where(inside, tl.exp((values - softmax[0]) * softmax[1]), 0.0)
        least = tl.minimum(least, tl.where(inside, values, INFINITY))
        next_best = tl.maximum(next_best, tl.where(inside, -INFINITY, values))
    return tl.sum(counts, 0), tl.sum(masses, 0), tl.min(least, 0), tl.max(next_best, 0)


@triton.jit
def _survivors(row: tl.tuple, bound: tl.tensor, k: tl.tensor, softmax: tl.tuple, BLOCK: tl.constexpr) -> tl.tuple:
    """The least logit and the mass of the first k ranks from `bound` up. Bisection jumps to logits that exist."""
    count, mass, low, _ = _tally(row, (bound, LAST), softmax, BLOCK)
    high = softmax[0]
    while (count > k) & (low < high):
        middle = tl.maximum(0.5 * low + 0.5 * high, high - 16 - tl.abs(high))  # a finite mask may lie far below
        middle = tl.where(middle < high, middle, low)
        above, above_mass, least, next_best = _tally(row, (middle, -1), softmax, BLOCK)
        if above >= k:
            count, mass, low = above, above_mass, least
        else:
            high = next_best
    if count > k:  # some of the ties go
        above, mass, _, _ = _tally(row, (low, -1), softmax, BLOCK)
        mass += (k - above) * tl.exp((low - softmax[0]) * softmax[1])
    return low, mass


@triton.jit
def _race(row: tl.tuple, cut: tl.tuple, softmax: tl.tuple, state: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    best, where = tl.full((BLOCK,), -INFINITY, tl.float32), tl.zeros((BLOCK,), tl.int32)
    for start in range(0, row[2], BLOCK):
        ids = start + tl.arange(0, BLOCK)
        values = _read(row, ids)
        scores = (values - softmax[0]) * softmax[1] + _gumbel(state, ids)
        better = _reaches(values, ids, cut[0], cut[1]) & (scores > best)
        best, where = tl.where(better, scores, best), tl.where(better, ids, where)
    return tl.min(tl.where(best == tl.max(best, 0), where, LAST), 0)


@triton.jit(do_not_specialize=["num_logprobs"])
def sample(
    logits: tl.tensor, row_stride: tl.tensor, vocab_size: tl.tensor, temperature: tl.tensor, min_p: tl.tensor,
    top_k: tl.tensor, top_p: tl.tensor, seed: tl.tensor, pos: tl.tensor, allowed: tl.tensor,
    allowed_stride: tl.tensor, tokens: tl.tensor, num_logprobs: tl.tensor, logprob_ids: tl.tensor,
    logprobs: tl.tensor, ranks: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64)
    mask = index if allowed is None else allowed + index * allowed_stride  # a tuple cannot hold None
    row = logits + index * row_stride, mask, tl.cast(vocab_size, tl.int32)
    top, first = _first_after(row, INFINITY, -1, BLOCK)
    logit, token = top, first
    t, k, p = tl.load(temperature + index), tl.load(top_k + index), tl.load(top_p + index)
    if (t > 0) & (tl.abs(top) < INFINITY):
        softmax = top, tl.minimum(tl.maximum(1 / t, 1e-30), 1e30)
        k = tl.where((k > 0) & (k < vocab_size), k, LAST)
        share = tl.minimum(tl.load(min_p + index), 1.0)
        bound = tl.maximum(tl.where(share > 0, top + t * tl.log(tl.maximum(share, 2e-38)), -INFINITY), -3.4028234e38)
        filtered, total = (k < LAST) | (p < 1), 0.0
        if filtered:
            bound, total = _survivors(row, bound, k, softmax, BLOCK)
        key = tl.load(seed + index)
        state = _mixed(_mixed(_mixed(tl.zeros((), tl.uint32), key), key >> 32), tl.load(pos + index))
        last, refused = tl.full((), LAST, tl.int32), t > 0
        while refused:
            token = _race(row, (bound, last), softmax, state, BLOCK)
            logit = _read(row, token)
            bound, last, refused = logit, token - 1, filtered
            if filtered:
                count, mass, _, _ = _tally(row, (bound, last), softmax, BLOCK)
                refused = (count >= k) | ((count > 0) & (p < 1) & (mass >= p * total))
    tl.store(tokens + index, token)
    if ranks is not None:
        log_mass = tl.log(_tally(row, (-INFINITY, -1), (top, 1.0), BLOCK)[1])
        tl.store(ranks + index, _tally(row, (logit, LAST), (top, 1.0), BLOCK)[0])
        for slot in range(1 + num_logprobs):
            if slot == 1:
                logit, token = top, first
            elif slot > 1:
                logit, token = _first_after(row, logit, token, BLOCK)
            tl.store(logprob_ids + index * (1 + num_logprobs) + slot, token)
            tl.store(logprobs + index * (1 + num_logprobs) + slot, logit - top - log_mass)
