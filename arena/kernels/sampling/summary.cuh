// The one pass over a row, which leaves each group's maximum and sum with the cluster's first block.

#include "crew.cuh"

// Rising levels to weigh the tokens above. A first one that is negative asks for a list of those that reach the last.
struct __align__(16) Order {
  float levels[LEVELS];

  __device__ bool dismisses() const { return levels[LEVELS - 1] == 0.f; }
};

struct Shared {
  float2 summary[GROUPS];  // maximum, and sum above the current bar
  int listed[GROUPS];
  float4 shortlist_probs[THREADS / 4];
  Choice shares[THREADS];  // a mass and a count
  float4 masses[TOP_P ? REPORTS : 1];
  int4 counts[TOP_K ? REPORTS : 1];
  Histogram histogram;
  Choice proposals[WARPS];
  unsigned race_keys[WARPS];
  float stretch_masses[WARPS];
  Tally partial[2][WARPS];
  int num_listed, num_shortlisted;
  Inbox inbox;
  Crew<Order> crew;
};

extern __shared__ int listed_tokens[];

__device__ void open_inboxes(Shared& s) {
  if (threadIdx.x == 0) s.inbox.open_for_bytes(sizeof(s.summary));
  if (threadIdx.x == 32) s.crew.open();
  announce_inboxes();
}

// Leaves time for other work before the pass. Covers up to 4 lines of this team's first two groups.
__device__ void prefetch_first_lines(Row row) {
  int group = (blockIdx.x % CLUSTER + threadIdx.x % 8 / 4 * CLUSTER) * TEAMS + threadIdx.x / 8;
  if (int token = group * GROUP_SIZE + threadIdx.x % 4 * 32; token < row.size) prefetch_l2(row.probs + token);
}

__device__ void summarise(Row row, Shared& s) {
  constexpr int STEPS = GROUPS / (CLUSTER * TEAMS);
  constexpr int AT_ONCE = STEPS < 2 ? STEPS : 2;
  int first = blockIdx.x % CLUSTER * TEAMS + threadIdx.x / 8;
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
      float2* summary = s.summary + first + (step + i) * CLUSTER * TEAMS;
      if (threadIdx.x % 8 == 0) s.inbox.send(0, summary, {top[i], sum[i]});
      if (threadIdx.x % 8 == 0 && s.crew.rank()) summary->x = top[i];
    }
  }
}

// Lists the groups that reach a bound, or this block's share of them, and returns their number. The list must be empty.
template <int BLOCKS = 1>
__device__ int list_groups(float bound, Shared& s) {
#pragma unroll
  for (int i = 0; i < OWNED; ++i) {
    unsigned group = i * THREADS + threadIdx.x;
    if (group / TEAMS % BLOCKS == blockIdx.x % BLOCKS && s.summary[group].x >= bound) s.listed[fetch_add(&s.num_listed, 1)] = group;
  }
  __syncthreads();
  return s.num_listed;
}

// Past the list's end, a group past the row's end, which is all zeros.
__device__ int listed_group(unsigned slot, unsigned listed, Shared& s) { return slot < listed ? s.listed[slot] : GROUPS; }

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
