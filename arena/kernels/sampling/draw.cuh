// Random numbers, and draws from the summaries.
#pragma once

#include "noise.cuh"
#include "summary.cuh"

constexpr unsigned long long OWN_KEY = 0x746F706Bull << 32;  // keeps our noise apart from that of torch's kernels

// The random words of one row in one call. A CUDA graph's arguments never change, so before each replay torch writes
// the seed and a base offset to memory. They are read at each use, since four more live registers would spill.
struct RandomStream {
  unsigned long long seed, offset;
  const unsigned long long *graph_seed, *graph_offset;

  __device__ uint4 words(unsigned counter) const {
    unsigned long long key = seed, place = offset;
    if (__builtin_expect(graph_seed != nullptr, false)) key = __ldg(graph_seed), place += __ldg(graph_offset);
    return philox({unsigned(place), unsigned(place >> 32), blockIdx.x / CLUSTER, counter}, key ^ OWN_KEY);
  }
};

// The inverse of an exponential time.
__device__ float speed_of(unsigned word) { return __fdividef(1.f, fast_exponential(word)); }

// The greatest pace wins a race. A race, unlike a running sum, cannot round its way to an item of weight zero.
__device__ unsigned pace_of(float weight, float speed) { return weight > 0.f ? __float_as_uint(weight * speed) : 0u; }

__device__ int fastest_lane(unsigned pace) { return last_lane(pace == __reduce_max_sync(FULL_WARP, pace)); }

// For each lane that proposes: its speeds in three races, and a uniform to choose among its own tokens.
__device__ void make_noise(RandomStream random, unsigned round, Shared& s) {
  if (threadIdx.x > PROPOSALS * 32) return;
  uint4 words = random.words(round * THREADS + threadIdx.x);
  if (threadIdx.x == PROPOSALS * 32) s.token_key = {words.x, words.y};
  else s.noise[threadIdx.x] = {speed_of(words.x), speed_of(words.y), speed_of(words.z), (words.w >> 8) * 0x1p-24f};
}

// A token's own speed, for lists, whose order differs from run to run. Two keyed hashes are quicker than Philox.
__device__ float speed_of_token(unsigned id, Shared& s) {
  return speed_of(murmur_finish(murmur_finish(id + s.token_key.x) + s.token_key.y));
}

// For the whole block, before `draw_token`. A run has 32 groups.
template <class Weight>
__device__ void weigh_runs(Weight group_weight, Shared& s) {
  static_assert(OWNED == 2);
  float weight = warp_sum<16>(group_weight(2 * threadIdx.x) + group_weight(2 * threadIdx.x + 1));
  if (threadIdx.x % 16 == 0) s.of_runs[threadIdx.x / 16] = weight;
  __syncthreads();
}

// For a warp that has noise: a run by its weight, one of its groups, and one of that group's tokens above `bar`.
template <class Weight>
__device__ Token draw_token(Probs row, Weight group_weight, float bar, Shared& s) {
  int lane = threadIdx.x % 32;
  float4 noise = s.noise[threadIdx.x];
  int group = 32 * fastest_lane(pace_of(s.of_runs[lane], noise.x));
  group += fastest_lane(pace_of(group_weight(group + lane), noise.y));
  float total = 0.f;
  row.read_by_warp(group, [&](Token token) { total += token.prob > bar ? token.prob : 0.f; });
  float left = noise.w * total;
  Token mine = {};
  row.read_by_warp(group, [&](Token token) {
    if (token.prob > bar && left >= 0.f) mine = token, left -= token.prob;
  });
  int winner = fastest_lane(pace_of(total, noise.z));
  return {__shfl_sync(FULL_WARP, mine.prob, winner), __shfl_sync(FULL_WARP, mine.id, winner)};
}
