// A bid is a score's ordered bits above ID_MASK minus a global token id. The highest wins, whatever their order.

#include "numeric.cuh"
#include "philox.cuh"
#include "reduce.cuh"

constexpr unsigned ID_MASK = 0x7fffffffu;

// In base 2, and finite for every word.
__device__ float gumbel(unsigned word) { return -__log2f(exponential(word)); }

// Of runs of LANES neighbouring lanes.
template <int LANES>
__device__ unsigned long long highest(unsigned long long mine) {
  for (int step = 1; step < LANES; step *= 2) mine = max(mine, __shfl_xor_sync(FULL_WARP, mine, step));
  return mine;
}

// Four neighbouring lanes share a row, and bid once.
__device__ void bid(unsigned long long* best, float score, unsigned token, bool real_tokens, bool real_row) {
  unsigned long long mine = highest<4>(real_tokens ? 1ull * key_of(score) << 31 | (ID_MASK - token) : 0);
  if (real_row && threadIdx.x % 4 == 0) atomicMax(best, mine);
}

// A shard returns its winning bid, and a whole vocabulary the token.
__device__ unsigned long long answer(unsigned long long winner, bool decode) { return decode ? ~winner & ID_MASK : winner; }
