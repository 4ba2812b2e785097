// The specified Gumbel noise: MurmurHash3 of a row's seed and position, and of the token's id.
#pragma once

#include "noise.cuh"

constexpr float ROUGHNESS = 5e-5f;

struct Noise {
  unsigned state;

  __device__ Noise(unsigned long long seed, unsigned position) : state(murmur_round(murmur_round(murmur_round(0, seed), seed >> 32), position)) {}

  // Exact in its upper half.
  __device__ unsigned rough_hash(int token) const { return murmur_upper_half(murmur_round(state, token), 16); }
  __device__ unsigned hash(int token) const { return murmur_finish(murmur_round(state, token), 16); }

  __device__ float gumbel(int token) const { return -logf(exponential(hash(token))); }

  // Within ROUGHNESS of that, in a third of the time.
  __device__ float rough_gumbel(int token) const { return fast_log2(fast_exponential(hash(token))) * (-1.f / LOG2_E); }

  // The noise lies within 3 u below -ln(u). A rough hash gives u to 16 bits, and the margin covers rounding.
  __device__ static float most_gumbel(unsigned rough_hash) { return minus_log((rough_hash & 0xffff0000u) + 0.5f) + 1e-3f; }

  __device__ static float least_gumbel(unsigned rough_hash) {
    float words = rough_hash | 0xffffu;
    return minus_log(words) - words * 0x3p-32f - 1e-3f;
  }

  // Of a number of 2^-32.
  __device__ static float minus_log(float words) { return (32.f - fast_log2(words)) * (1.f / LOG2_E); }
};
