// Hashes, and noise that is quicker than Philox and the exact logarithm.
#pragma once

#include "numeric.cuh"
#include "philox.cuh"

// MurmurHash3's round for one word.
__device__ inline unsigned murmur_round(unsigned state, unsigned word) {
  word *= 0xcc9e2d51u;
  state ^= __funnelshift_l(word, word, 15) * 0x1b873593u;
  return __funnelshift_l(state, state, 13) * 5 + 0xe6546b64u;
}

// Its finalizer up to the last step, which changes only the lower half. The length is mixed in first.
__device__ inline unsigned murmur_upper_half(unsigned hash, unsigned length = 0) {
  hash = (hash ^ length ^ hash >> 16) * 0x85ebca6bu;
  return (hash ^ hash >> 13) * 0xc2b2ae35u;
}

__device__ inline unsigned murmur_finish(unsigned hash, unsigned length = 0) {
  hash = murmur_upper_half(hash, length);
  return hash ^ hash >> 16;
}

// Within 2e-5 of `exponential`, relatively. The fast logarithm alone would lose the smallest values, which win races.
__device__ inline float fast_exponential(unsigned word) {
  float u = uniform(word), near_zero = u * (1.f + u * (0.5f + u * (1.f / 3))), elsewhere = fast_log2(1.f - u) * (-1.f / LOG2_E);
  return u < 0x1p-5f ? near_zero : elsewhere;
}
