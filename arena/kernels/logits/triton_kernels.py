"""Every filter keeps the ranks up to some cut: a logit, and the last id that stays among equal ones.

The token is the winner of a race among those. If a filter refuses a winner, it also refuses all that ranks after it,
so the race is run again before it. A `row` is (its logits, its mask, their number).
"""

import triton
import triton.language as tl

INFINITY, LAST = tl.constexpr(float("inf")), tl.constexpr(2**31 - 1)


@triton.jit
def _read(row: tl.tuple, ids: tl.tensor, MASKED: tl.constexpr) -> tl.tensor:
    logits, allowed, size = row
    values = tl.load(logits + ids, mask=ids < size, other=0.0).to(tl.float32)
    real = (ids < size) & (values == values)
    if MASKED:
        real &= (tl.load(allowed + ids // 32, mask=ids < size, other=0) >> (ids % 32)) & 1 != 0
    return tl.where(real, values, -INFINITY)


@triton.jit
def _rotated(word: tl.tensor, BY: tl.constexpr) -> tl.tensor:
    return (word << BY) | (word >> (32 - BY))


@triton.jit
def _mixed(state: tl.tensor, word: tl.tensor) -> tl.tensor:
    return _rotated(state ^ (_rotated(word.to(tl.uint32) * 0xCC9E2D51, 15) * 0x1B873593), 13) * 5 + 0xE6546B64


@triton.jit
def _gumbel(state: tl.tensor, ids: tl.tensor) -> tl.tensor:
    bits = _mixed(state, ids) ^ 16
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    u = tl.minimum(((bits ^ (bits >> 16)).to(tl.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)
    series = u * (1 + u * (1 / 2 + u * (1 / 3 + u * (1 / 4 + u * (1 / 5 + u / 6)))))  # 1 - u would lose a small u
    return -tl.log(tl.where(u < 1 / 16, series, -tl.log(1 - u)))


@triton.jit
def _reaches(values: tl.tensor, ids: tl.tensor, logit: tl.tensor, last: tl.tensor) -> tl.tensor:
    return (values > logit) | ((values == logit) & (ids <= last))


@triton.jit
def _first_after(
    row: tl.tuple, logit: tl.tensor, token: tl.tensor, MASKED: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tuple:
    """The token that ranks next after this one."""
    best, where = tl.full((BLOCK,), -INFINITY, tl.float32), tl.full((BLOCK,), LAST, tl.int32)
    for start in range(0, row[2], BLOCK):
        ids = start + tl.arange(0, BLOCK)
        values = _read(row, ids, MASKED)
        better = ~_reaches(values, ids, logit, token) & (ids < row[2]) & ((values > best) | (where == LAST))
        best, where = tl.where(better, values, best), tl.where(better, ids, where)
    top = tl.max(best, 0)
    return top, tl.min(tl.where(best == top, where, LAST), 0)


@triton.jit
def _tally(row: tl.tuple, cut: tl.tuple, softmax: tl.tuple, MASKED: tl.constexpr, BLOCK: tl.constexpr) -> tl.tuple:
    """The number and the mass of the tokens that reach a cut, their least logit, and the largest of the others."""
    counts, masses = tl.zeros((BLOCK,), tl.int32), tl.zeros((BLOCK,), tl.float32)
    least, next_best = tl.full((BLOCK,), INFINITY, tl.float32), tl.full((BLOCK,), -INFINITY, tl.float32)
    for start in range(0, row[2], BLOCK):
        ids = start + tl.arange(0, BLOCK)
        values = _read(row, ids, MASKED)
        inside = _reaches(values, ids, cut[0], cut[1]) & (ids < row[2])
        counts += inside.to(tl.int32)
        masses += tl.where(inside, tl.exp((values - softmax[0]) * softmax[1]), 0.0)
        least = tl.minimum(least, tl.where(inside, values, INFINITY))
        next_best = tl.maximum(next_best, tl.where(inside, -INFINITY, values))
    return tl.sum(counts, 0), tl.sum(masses, 0), tl.min(least, 0), tl.max(next_best, 0)


@triton.jit
def _survivors(
    row: tl.tuple, bound: tl.tensor, k: tl.tensor, softmax: tl.tuple, MASKED: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tuple:
    """The least logit and the mass of the first k ranks from `bound` up. Bisection jumps to logits that exist."""
    count, mass, low, _ = _tally(row, (bound, LAST), softmax, MASKED, BLOCK)
    high = softmax[0]
    while (count > k) & (low < high):
        middle = tl.maximum(0.5 * low + 0.5 * high, high - 16 - tl.abs(high))  # a finite mask may lie far below
        middle = tl.where(middle < high, middle, low)
        above, above_mass, least, next_best = _tally(row, (middle, -1), softmax, MASKED, BLOCK)
        if above >= k:
            count, mass, low = above, above_mass, least
        else:
            high = next_best
    if count > k:  # some of the ties go
        above, mass, _, _ = _tally(row, (low, -1), softmax, MASKED, BLOCK)
        mass += (k - above) * tl.exp((low - softmax[0]) * softmax[1])
    return low, mass


@triton.jit
def _race(
    row: tl.tuple, cut: tl.tuple, softmax: tl.tuple, state: tl.tensor, MASKED: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    best, where = tl.full((BLOCK,), -INFINITY, tl.float32), tl.zeros((BLOCK,), tl.int32)
    for start in range(0, row[2], BLOCK):
        ids = start + tl.arange(0, BLOCK)
        values = _read(row, ids, MASKED)
        scores = (values - softmax[0]) * softmax[1] + _gumbel(state, ids)
        better = _reaches(values, ids, cut[0], cut[1]) & (scores > best)
        best, where = tl.where(better, scores, best), tl.where(better, ids, where)
    return tl.min(tl.where(best == tl.max(best, 0), where, LAST), 0)


@triton.jit(do_not_specialize=["num_logprobs"])
def sample(
    logits: tl.tensor, row_stride: tl.tensor, vocab_size: tl.tensor, temperature: tl.tensor, min_p: tl.tensor,
    top_k: tl.tensor, top_p: tl.tensor, seed: tl.tensor, pos: tl.tensor, allowed: tl.tensor,
    allowed_stride: tl.tensor, tokens: tl.tensor, num_logprobs: tl.tensor, logprob_ids: tl.tensor,
    logprobs: tl.tensor, ranks: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64)
    MASKED: tl.constexpr = allowed is not None
    mask = (allowed if MASKED else top_k) + index * allowed_stride  # a tuple needs a pointer, even an unused one
    row = logits + index * row_stride, mask, tl.cast(vocab_size, tl.int32)
    top, first = _first_after(row, INFINITY, -1, MASKED, BLOCK)
    logit, token = top, first
    t, k, p = tl.load(temperature + index), tl.load(top_k + index), tl.load(top_p + index)
    if (t > 0) & (tl.abs(top) < INFINITY):
        softmax = top, tl.minimum(tl.maximum(1 / t, 1e-30), 1e30)
        k = tl.where((k > 0) & (k < vocab_size), k, LAST)
        share = tl.minimum(tl.load(min_p + index), 1.0)
        bound = tl.maximum(tl.where(share > 0, top + t * tl.log(tl.maximum(share, 2e-38)), -INFINITY), -3.4028234e38)
        filtered, total = (k < LAST) | (p < 1), 0.0
        if filtered:
            bound, total = _survivors(row, bound, k, softmax, MASKED, BLOCK)
        key = tl.load(seed + index)
        state = _mixed(_mixed(_mixed(tl.zeros((), tl.uint32), key), key >> 32), tl.load(pos + index))
        last, refused = tl.full((), LAST, tl.int32), t > 0
        while refused:
            token = _race(row, (bound, last), softmax, state, MASKED, BLOCK)
            logit = _read(row, token, MASKED)
            bound, last, refused = logit, token - 1, filtered
            if filtered:
                count, mass, _, _ = _tally(row, (bound, last), softmax, MASKED, BLOCK)
                refused = (count >= k) | ((count > 0) & (p < 1) & (mass >= p * total))
    tl.store(tokens + index, token)
    if ranks is not None:
        log_mass = tl.log(_tally(row, (-INFINITY, -1), (top, 1.0), MASKED, BLOCK)[1])
        tl.store(ranks + index, _tally(row, (logit, LAST), (top, 1.0), MASKED, BLOCK)[0])
        for slot in range(1 + num_logprobs):
            if slot == 1:
                logit, token = top, first
            elif slot > 1:
                logit, token = _first_after(row, logit, token, MASKED, BLOCK)
            tl.store(logprob_ids + index * (1 + num_logprobs) + slot, token)
            tl.store(logprobs + index * (1 + num_logprobs) + slot, logit - top - log_mass)
