// The specified Gumbel noise: MurmurHash3 of a row's seed and position, and of the token's id.

#include "philox.cuh"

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

  // No token with this rough hash, or a larger one, has more noise. The margin covers rounding.
  __device__ static float most_gumbel(unsigned rough_hash) { return 1e-3f - __logf(uniform(rough_hash & 0xffff0000u)); }

  __device__ static float least_gumbel(unsigned rough_hash) {
    float u = uniform(rough_hash | 0xffffu);
    return __logf(1.f - u) - __logf(u) - 1e-3f;
  }
};
