"""Philox4x32-10, keyed by a request's seed and first position, or by the watermark."""

import triton
import triton.language as tl
from triton.language.random import philox_impl

# What a uniform is for. Together with the step, this keeps the streams of one call apart.
ACCEPT = tl.constexpr(0x7600)
PROPOSE = tl.constexpr(0x7601)
GUMBEL = tl.constexpr(0x7602)


@triton.jit
def random_words(
    seed: tl.int64, position: tl.int64, purpose: tl.constexpr, step: tl.tensor, index: tl.tensor
) -> tl.tuple:
    """Keying by the call's first position, not each draft's own, gives the next call fresh noise."""
    zero = (step * 0 + index * 0).to(tl.uint32)
    stream = zero + (step * 0x10000 + purpose).to(tl.uint32)
    place = zero + position.to(tl.uint32), zero + (position >> 32).to(tl.uint32)
    return philox_impl(
        zero + index.to(tl.uint32), stream, place[0], place[1], seed.to(tl.uint32), (seed >> 32).to(tl.uint32)
    )


@triton.jit
def uniform(word: tl.tensor) -> tl.tensor:
    """Strictly between 0 and 1."""
    return tl.minimum((word.to(tl.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)


@triton.jit
def acceptance_uniform(seed: tl.int64, position: tl.int64, step: tl.tensor) -> tl.tensor:
    return uniform(random_words(seed, position, ACCEPT, step, step * 0)[0])


@triton.jit
def gumbel(seed: tl.int64, position: tl.int64, step: tl.tensor, tokens: tl.tensor) -> tl.tensor:
    """In float64, from 52 bits and a half."""
    upper, lower, _, _ = random_words(seed, position, GUMBEL, step, tokens)
    bits = upper.to(tl.uint64) << 20 | (lower >> 12).to(tl.uint64)
    return -tl.log(-tl.log((bits.to(tl.float64) + 0.5) * 2.0**-52))


@triton.jit
def _context_word(
    context: tl.tensor, stride: tl.int64, start: tl.int32, J: tl.constexpr, length: tl.int32
) -> tl.tensor:
    return tl.load(context + (start + J) * stride, mask=start + J < length, other=-1 - J).to(tl.uint32)


@triton.jit
def watermark_state(context: tl.tensor, stride: tl.int64, length: tl.int32, key: tl.int64) -> tl.tuple:
    """Three counter words and two key words, which give each token its noise."""
    low, high = key.to(tl.uint32), (key >> 32).to(tl.uint32)
    zero = low * 0
    a, b, c, d = zero + 0x574D4358, zero + length.to(tl.uint32), zero, zero
    for start in range(0, length, 4):
        a ^= _context_word(context, stride, start, 0, length)
        b ^= _context_word(context, stride, start, 1, length)
        c ^= _context_word(context, stride, start, 2, length)
        d ^= _context_word(context, stride, start, 3, length)
        a, b, c, d = philox_impl(a, b, c, d, low ^ (zero + start).to(tl.uint32), high)
    return a, b, c, low ^ d, high ^ 0x574D544B


@triton.jit
def watermark_gumbel(key: tl.tuple, tokens: tl.tensor) -> tl.tensor:
    zero = (tokens * 0).to(tl.uint32)
    a, b, c, d = philox_impl((tokens // 4).to(tl.uint32), zero + key[0], zero + key[1], zero + key[2], key[3], key[4])
    word = tl.where(tokens % 4 < 2, tl.where(tokens % 2 == 0, a, b), tl.where(tokens % 2 == 0, c, d))
    ceiling = ((word >> 8) + 1).to(tl.float32) * 2.0**-24
    return -tl.log(-tl.log((ceiling.to(tl.int32, bitcast=True) - 1).to(tl.float32, bitcast=True)))
