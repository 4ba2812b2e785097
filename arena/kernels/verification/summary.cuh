// The one pass over a step's rows. Every block of the cluster gets every group's summary, so each warp can
// reach the step's verdict by itself.

#include "cluster.cuh"

constexpr int READERS = CLUSTER * WARPS;
enum { OF_TARGET, OF_DRAFT };

struct __align__(16) Summary {
  Softmax of[2];  // for a greedy request, the target's argmax
};

extern __shared__ Summary summaries[];  // [STEPS, GROUPS]
__shared__ Inbox inboxes[STEPS];

__device__ int first_group() { return blockIdx.x % CLUSTER * WARPS + threadIdx.x / 32; }

__device__ void broadcast(int step, int group, Summary summary) {
  int block = threadIdx.x % 32;
  if (block < CLUSTER && group < GROUPS) inboxes[step].send(block, summaries + step * GROUPS + group, summary);
}

__device__ void summarise(int step, Row<TARGET> target, Row<DRAFT> draft, bool with_draft, bool greedy, float draft_scale) {
  float a[HELD], b[HELD];
  if (DRAFT != ABSENT && with_draft) {
#pragma unroll 1
    for (int group = first_group(); group < GROUPS; group += READERS) {
      target.read(group, a), draft.read(group, b);
      broadcast(step, group, {softmax_of(a, LOG2_E), softmax_of(b, draft_scale)});
    }
    return;
  }
  auto finish = [&](int group, const float (&v)[HELD]) {
    broadcast(step, group, {greedy ? argmax(v, [&](int n) { return token_of(group, n); }) : softmax_of(v, LOG2_E)});
  };
#pragma unroll 1
  for (int group = first_group(); group < GROUPS; group += 2 * READERS) {
    target.read(group, a);
    if (GROUPS > READERS) target.read(group + READERS, b);
    finish(group, a);
    if (GROUPS > READERS) finish(group + READERS, b);
  }
}

// Lane l gets the groups l, l + 32 and so on.
__device__ void collect(int step, int row, float (&tops)[OWNED], float (&sums)[OWNED]) {
#pragma unroll
  for (int n = 0; n < OWNED; ++n) {
    int group = n * 32 + threadIdx.x % 32;
    Softmax part = group < GROUPS ? summaries[step * GROUPS + group].of[row] : Softmax{minus_infinity(), 0.f};
    tops[n] = part.top, sums[n] = part.sum;
  }
}

__device__ Softmax whole_row(int step, int row, float scale) {
  float tops[OWNED], sums[OWNED];
  collect(step, row, tops, sums);
  return softmax_of(tops, scale, [&](int n) { return sums[n]; });
}

__device__ int best_token(int step) {
  float tops[OWNED], ids[OWNED];
  collect(step, OF_TARGET, tops, ids);
  return __float_as_int(argmax(tops, [&](int n) { return __float_as_int(ids[n]); }).sum);
}
