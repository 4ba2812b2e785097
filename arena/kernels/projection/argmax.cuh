// An argmax pair in one word: a score's ordered bits above ID_MASK minus a global token id. The largest word wins.
#pragma once

#include "numeric.cuh"
#include "philox.cuh"
#include "reduce.cuh"

constexpr unsigned ID_MASK = 0x7fffffffu;

// In base 2, and finite for every word.
__device__ float gumbel(unsigned word) { return -__log2f(exponential(word)); }

// At a temperature of 0 or less, the noise vanishes beside the scaled logits, so the largest one wins.
__device__ float scale_of(float temperature) { return LOG2_E / fmaxf(temperature, LOG2_E * 0x1p-80f); }

// Four neighbouring lanes share a row, and one atomic.
__device__ void atomic_argmax(unsigned long long* best, float score, unsigned token, bool real_tokens, bool real_row) {
  unsigned long long mine = warp_max<4>(real_tokens ? 1ull * key_of(score) << 31 | (ID_MASK - token) : 0ull);
  if (real_row && threadIdx.x % 4 == 0) atomicMax(best, mine);
}

// A shard returns its winning pair, and a whole vocabulary the token.
__device__ unsigned long long answer(unsigned long long winner, bool decode) { return decode ? ~winner & ID_MASK : winner; }
