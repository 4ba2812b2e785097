// Counter-based random numbers.
#pragma once

// Philox4x32-10.
__device__ inline uint4 philox(uint4 counter, unsigned key_low, unsigned key_high) {
  constexpr unsigned M0 = 0xD2511F53u, M1 = 0xCD9E8D57u;
#pragma unroll
  for (int round = 0; round < 10; ++round, key_low += 0x9E3779B9u, key_high += 0xBB67AE85u) {
    uint4 c = counter;
    counter = {__umulhi(M1, c.z) ^ c.y ^ key_low, M1 * c.z, __umulhi(M0, c.x) ^ c.w ^ key_high, M0 * c.x};
  }
  return counter;
}

__device__ inline uint4 philox(uint4 counter, unsigned long long key) { return philox(counter, key, key >> 32); }

// Strictly between 0 and 1.
__device__ inline float uniform(unsigned word) { return fminf((word + 0.5f) * 0x1p-32f, 0x1.fffffep-1f); }

// Of mean 1. The smallest values, which win races, keep all 32 bits of the word.
__device__ inline float exponential(unsigned word) { return -log1pf(-uniform(word)); }
