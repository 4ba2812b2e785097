// The one pass over a row, which leaves each group's maximum and sum with the cluster's first block.

#include "crew.cuh"

// To list the tokens that reach a level, or to weigh those above it.
struct __align__(8) Order {
  enum { DISMISS, LIST, WEIGH } task;
  float level;

  __device__ bool dismisses() const { return task == DISMISS; }
};

struct Shared {
  float2 summary[GROUPS];  // maximum, and sum above the current bar
  int listed[GROUPS];
  float4 shortlist_probs[THREADS / 4];
  union {
    Histogram histogram;
    Choice parts[THREADS];  // of a sum over the block or the crew: a mass and a count
  };
  uint4 finalists[2][WARPS];
  Tally partial[3][WARPS];
  float sums[2][WARPS];
  int num_listed, num_shortlisted;
  Inbox inbox;
  Crew<Order> crew;
};

extern __shared__ int listed_tokens[];

__device__ void summarise(Row row, Shared& s) {
  constexpr int STEPS = GROUPS / (CLUSTER * TEAMS);
  constexpr int AT_ONCE = STEPS < 2 ? STEPS : 2;
  int first = blockIdx.x % CLUSTER * TEAMS + threadIdx.x / 8;
  if (threadIdx.x == 0) s.inbox.open_for_bytes(sizeof(s.summary));
  if (threadIdx.x == 32) s.crew.open();
  announce_inboxes();
#pragma unroll 1
  for (int step = 0; step < STEPS; step += AT_ONCE) {
    float top[AT_ONCE] = {}, sum[AT_ONCE] = {};
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i)
      row.read(first + (step + i) * CLUSTER * TEAMS, [&](float p) { top[i] = fmaxf(top[i], p), sum[i] += p; });
    if (step == 0) await_inboxes();
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      top[i] = warp_max<8>(top[i]), sum[i] = warp_sum<8>(sum[i]);
      if (threadIdx.x % 8 == 0) s.inbox.send(0, &s.summary[first + (step + i) * CLUSTER * TEAMS], {top[i], sum[i]});
    }
  }
}

// Lists the groups that reach a bound, and returns their number. The list must be empty.
__device__ int list_groups(float bound, Shared& s) {
  for (int i = 0; i < OWNED; ++i) {
    int group = i * THREADS + threadIdx.x;
    if (s.summary[group].x >= bound) s.listed[atomicAdd(&s.num_listed, 1)] = group;
  }
  __syncthreads();
  return s.num_listed;
}

// A group by its weight, and then one of its tokens above `bar`.
template <class Weight>
__device__ Choice draw_token(Row row, Weight group_weight, float bar, uint4 words, Shared& s) {
  int start = draw<OWNED>(group_weight, DrawNoise(words.x, words.y), s.finalists[0]).index * GROUP_SIZE;
  if (threadIdx.x == 0) s.num_listed = 0;
  auto token_weight = [&](int i) {
    float p = i < GROUP_SIZE ? row.at(start + i) : 0.f;
    return p > bar ? p : 0.f;
  };
  Choice token = draw<(GROUP_SIZE + THREADS - 1) / THREADS>(token_weight, DrawNoise(words.z, words.w), s.finalists[1]);
  return {token.weight, start + token.index};
}

// Bins of 1/32 of an octave, from 2^-31 to 2.
constexpr int LOWEST_BITS = 0x30000000, BIN_SHIFT = 18;

__device__ float bin_start(int bin) { return bin ? __int_as_float(LOWEST_BITS + (bin << BIN_SHIFT)) : 0.f; }

// The bin of the k-th largest maximum, whose start is a lower bound on the k-th largest token. Needs a clear histogram.
__device__ int bin_of_maximum(int k, Shared& s) {
  for (int i = 0; i < OWNED; ++i) {
    int bits = __float_as_int(s.summary[i * THREADS + threadIdx.x].x);
    s.histogram.add(min(max(bits - LOWEST_BITS, 0) >> BIN_SHIFT, 1023));
  }
  __syncthreads();
  return s.histogram.find(k);
}
