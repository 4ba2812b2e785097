// The specified Gumbel noise: MurmurHash3 of a row's seed and position, and of the token's id.

#include "numeric.cuh"
#include "philox.cuh"

constexpr float ROUGHNESS = 5e-5f;

__device__ float fast_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

struct Noise {
  unsigned state = 0;

  __device__ Noise(unsigned long long seed, unsigned position) {
    state = mixed(seed), state = mixed(seed >> 32), state = mixed(position);
  }

  __device__ unsigned mixed(unsigned word) const {
    word *= 0xcc9e2d51u;
    unsigned hash = state ^ __funnelshift_l(word, word, 15) * 0x1b873593u;
    return __funnelshift_l(hash, hash, 13) * 5 + 0xe6546b64u;
  }

  // The hash but for its last step, which changes only the lower half.
  __device__ unsigned rough_hash(int token) const {
    unsigned hash = mixed(token);
    hash = (hash ^ 16 ^ hash >> 16) * 0x85ebca6bu;
    return (hash ^ hash >> 13) * 0xc2b2ae35u;
  }

  __device__ float gumbel(int token) const {
    unsigned hash = rough_hash(token);
    return -logf(exponential(hash ^ hash >> 16));
  }

  // Within ROUGHNESS of that, in a third of the time. The series keeps the smallest times, which win.
  __device__ float rough_gumbel(int token) const {
    unsigned hash = rough_hash(token);
    float u = uniform(hash ^ hash >> 16);
    float time = u < 0x1p-5f ? u * (1.f + u * (0.5f + u * (1.f / 3))) : fast_log2(1.f - u) * (-1.f / LOG2_E);
    return fast_log2(time) * (-1.f / LOG2_E);
  }

  // The noise lies within 3 u below -ln(u). A rough hash gives u to 16 bits, and the margin covers rounding.
  __device__ static float most_gumbel(unsigned rough_hash) { return minus_log((rough_hash & 0xffff0000u) + 0.5f) + 1e-3f; }

  __device__ static float least_gumbel(unsigned rough_hash) {
    float words = rough_hash | 0xffffu;
    return minus_log(words) - words * 0x3p-32f - 1e-3f;
  }

  // Of a number of 2^-32.
  __device__ static float minus_log(float words) { return (32.f - fast_log2(words)) * (1.f / LOG2_E); }
};
