// A row, random numbers, and the steps that a whole block takes together.

#include "histogram.cuh"
#include "lists.cuh"
#include "memory.cuh"
#include "philox.cuh"

constexpr int GROUPS = 1024;
constexpr int GROUP_SIZE = 32 * LINES;
constexpr int OWNED = GROUPS / THREADS;  // groups that each thread of the finishing block looks after
constexpr int TEAMS = THREADS / 8;       // eight lanes read a group, one line at a time
constexpr int WARPS = THREADS / 32;
constexpr int LEVELS = 4;                // that one reading of the row weighs

struct Row {
  const float* probs;
  int size;

  __device__ float at(int token) const { return token < size ? __ldg(probs + token) : 0.f; }

  __device__ float4 four_at(int token) const {
    if (!ALIGNED) return {at(token), at(token + 1), at(token + 2), at(token + 3)};
    return load_four(probs + token, token, size, 0.f);
  }

  // Calls visit(prob) on each token of this lane's eighth of a group.
  template <class Visit>
  __device__ void read(int group, Visit visit) const {
#pragma unroll 8
    for (int line = 0; line < LINES; ++line) {
      float4 v = four_at(group * GROUP_SIZE + line * 32 + threadIdx.x % 8 * 4);
      visit(v.x), visit(v.y), visit(v.z), visit(v.w);
    }
  }
};

__device__ float just_above(float prob) { return __int_as_float(__float_as_int(prob) + 1); }

// Predicated, where the compiler would select. Top-k needs the count, and top-p the mass.
__device__ void add_if_above(float prob, float level, float& mass, int& count) {
  asm("{.reg .pred p; setp.gt.f32 p, %2, %3; @p add.f32 %0, %0, %2; @p add.s32 %1, %1, 1;}" : "+f"(mass), "+r"(count) : "f"(prob), "f"(level));
}

// The random words of one row in one call.
struct RandomStream {
  unsigned long long key, offset;

  __device__ uint4 words(unsigned counter) const {
    return philox({unsigned(offset), unsigned(offset >> 32), blockIdx.x / CLUSTER, counter}, key);
  }
};

struct __align__(8) Choice {
  float weight;
  int index;

  __device__ Choice of_lane(int lane) const { return {__shfl_sync(FULL_WARP, weight, lane), __shfl_sync(FULL_WARP, index, lane)}; }
};

// In an exponential race, the largest product of weight and speed wins, in proportion to its weight.
__device__ float speed_of(unsigned word) {
  float u = uniform(word);  // the fast logarithm would lose the smallest times, which win
  return __fdividef(1.f, u < 0x1p-5f ? u * (1.f + u * (0.5f + u * (1.f / 3 + u / 4))) : -__logf(1.f - u));
}

__device__ unsigned race_key(float weight, float speed) { return weight > 0.f ? __float_as_uint(weight * speed) + 1 : 0u; }
__device__ int fastest(unsigned key) { return last_lane(key == __reduce_max_sync(FULL_WARP, key)); }

// Bounds on a number of tokens, which top-k needs, and on their mass, which top-p needs.
struct __align__(16) Tally {
  int fewest, most;
  float lightest, heaviest;

  __device__ Tally operator+(Tally other) const {
    return {fewest + other.fewest, most + other.most, lightest + other.lightest, heaviest + other.heaviest};
  }
};

// Sums over the block. Two buffers alternate, so one barrier is enough.
struct Totals {
  Tally (&partial)[2][WARPS];
  int turn = 0;

  template <int LANES>
  __device__ static Tally of_lanes(Tally mine) {
    bool counted = threadIdx.x % 32 < LANES;
    return {TOP_K ? __reduce_add_sync(FULL_WARP, counted ? mine.fewest : 0) : 0,
            TOP_K ? __reduce_add_sync(FULL_WARP, counted ? mine.most : 0) : 0,
            TOP_P ? warp_sum<LANES>(mine.lightest) : 0.f, TOP_P ? warp_sum<LANES>(mine.heaviest) : 0.f};
  }

  __device__ Tally exchanged(Tally of_warp) {
    turn ^= 1;
    if (threadIdx.x % 32 == 0) partial[turn][threadIdx.x / 32] = of_warp;
    __syncthreads();
    return partial[turn][threadIdx.x % WARPS];
  }

  __device__ Tally of(Tally mine) { return of_lanes<WARPS>(exchanged(of_lanes<32>(mine))); }
  __device__ float of_mass(float mine) { return warp_sum<WARPS>(exchanged({0, 0, warp_sum(mine), 0.f}).lightest); }
};
