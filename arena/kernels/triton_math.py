"""Random draws and ordered keys, for the Triton backends."""

import triton
import triton.language as tl

INFINITY = tl.constexpr(float("inf"))


@triton.jit
def uniform(word: tl.tensor) -> tl.tensor:
    """Strictly between 0 and 1."""
    return tl.minimum((word.to(tl.uint32).to(tl.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)


@triton.jit
def gumbel(word: tl.tensor) -> tl.tensor:
    u = uniform(word)
    series = u * (1 + u * (1 / 2 + u * (1 / 3 + u * (1 / 4 + u * (1 / 5 + u / 6)))))  # 1 - u would lose a small u
    return -tl.log(tl.where(u < 1 / 16, series, -tl.log(1 - u)))


@triton.jit
def inverse_cdf(weights: tl.tensor, share: tl.tensor) -> tl.tensor:
    """Along the last axis, the index at which the weights' running sum passes `share`. It never has a weight of 0."""
    reached = tl.cumsum(weights, len(weights.shape) - 1) - weights <= tl.expand_dims(share, -1)
    return tl.max(tl.where((weights > 0) & reached, tl.arange(0, weights.shape[-1]), 0), -1)


@triton.jit
def key_of(values: tl.tensor) -> tl.tensor:
    """Unsigned keys in the order of the floats, with -0 equal to +0."""
    bits = tl.where(values == 0, 0.0, values).to(tl.int32, bitcast=True)
    return (bits ^ (bits >> 31 | -2147483648)).to(tl.uint32, bitcast=True)
