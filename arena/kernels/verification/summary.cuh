// Passes over a row. Every block of the cluster gets each group's summary, so each warp can reach a verdict by itself.
#pragma once

#include "cluster.cuh"
#include "lists.cuh"
#include "rows.cuh"

constexpr int READERS = CLUSTER * WARPS;
constexpr int OWN_STEPS = SPREAD ? 1 : STEPS;
enum Pass { TARGET_ROW, LIKELY_DRAFTS, OTHER_DRAFTS, PASSES };  // the last two divide the groups of a draft row

extern __shared__ Softmax summaries[];  // [OWN_STEPS, 2, GROUPS]; for a greedy request, the target's argmax
__shared__ Mailbox mailboxes[PASSES][OWN_STEPS];

__device__ Softmax* summaries_of(int step, Pass pass) { return summaries + (step % OWN_STEPS * 2 + (pass != TARGET_ROW)) * GROUPS; }
__device__ void await(int step, Pass pass) { mailboxes[pass][step % OWN_STEPS].wait(); }

__device__ int first_group() { return blockIdx.x % CLUSTER * WARPS + threadIdx.x / 32; }
constexpr auto every_group = [](int) { return true; };

__device__ void broadcast(int step, Pass pass, int group, Softmax summary) {
  int block = threadIdx.x % 32;
  if (block < CLUSTER) mailboxes[pass][step % OWN_STEPS].send(block, summaries_of(step, pass) + group, summary);
}

// For thread n to open the n-th. A block learns later how many groups of a bounded draft row will come.
__device__ void open_mailbox(int n) {
  Mailbox& mailbox = mailboxes[n / OWN_STEPS][n % OWN_STEPS];
  if (BOUNDED && n / OWN_STEPS != TARGET_ROW) mailbox.open_for_senders(1);
  else mailbox.open_for_bytes(GROUPS * sizeof(Softmax));
}

__device__ void summarise_target(int step, TargetRow target, bool greedy) {
  auto finish = [&](int group, const float (&v)[HELD]) {
    Softmax summary = greedy ? argmax(v, [&](int n) { return token_of(group, n); }) : softmax_of(v, LOG2_E);
    if (group < GROUPS) broadcast(step, TARGET_ROW, group, summary);
  };
#pragma unroll 1
  for (int group = first_group(); group < GROUPS; group += 2 * READERS) {
    float a[HELD], b[HELD];
    target.read(group, a);
    if (GROUPS > READERS) target.read(group + READERS, b);
    finish(group, a);
    if (GROUPS > READERS) finish(group + READERS, b);
  }
}

// Only the wanted groups. Each lane asks about one of its warp's.
template <class Wanted>
__device__ void summarise_draft(int step, Pass pass, DraftRow draft, float scale, Wanted wanted) {
  int lane = threadIdx.x % 32;
  if (CLUSTER > 1 && threadIdx.x / 32 == WARPS - 1) {
    int groups = 0;
#pragma unroll
    for (int n = 0; n < OWNED; ++n) groups += n * 32 + lane < GROUPS && wanted(n * 32 + lane);
    groups = __reduce_add_sync(FULL_WARP, groups);
    if (lane == 0) mailboxes[pass][step % OWN_STEPS].reopen_for_bytes(groups * sizeof(Softmax));
  }
#pragma unroll 1
  for (int first = first_group(); first < GROUPS; first += 32 * READERS) {
    unsigned left = __ballot_sync(FULL_WARP, first + lane * READERS < GROUPS && wanted(first + lane * READERS));
#pragma unroll 1
    while (left) {
      int one = first + take_highest(left) * READERS, other = left ? first + take_highest(left) * READERS : GROUPS;
      float a[HELD], b[HELD];
      draft.read(one, a), draft.read(other, b);
      broadcast(step, pass, one, softmax_of(a, scale));
      if (other < GROUPS) broadcast(step, pass, other, softmax_of(b, scale));
    }
  }
}

// Both whole rows together.
__device__ void summarise_both(int step, TargetRow target, DraftRow draft, float draft_scale) {
#pragma unroll 1
  for (int group = first_group(); group < GROUPS; group += READERS) {
    float a[HELD], b[HELD];
    target.read(group, a), draft.read(group, b);
    broadcast(step, TARGET_ROW, group, softmax_of(a, LOG2_E)), broadcast(step, OTHER_DRAFTS, group, softmax_of(b, draft_scale));
  }
}

// Lane l gets the groups l, l + 32 and so on.
template <class Wanted>
__device__ void collect(const Softmax* parts, Wanted wanted, float (&tops)[OWNED], float (&sums)[OWNED]) {
#pragma unroll
  for (int n = 0; n < OWNED; ++n) {
    int group = n * 32 + threadIdx.x % 32;
    Softmax part = group < GROUPS && wanted(group) ? parts[group] : Softmax{minus_infinity(), 0.f};
    tops[n] = part.top, sums[n] = part.sum;
  }
}

template <class Wanted>
__device__ Softmax joined(const Softmax* parts, Wanted wanted, float scale) {
  float tops[OWNED], sums[OWNED];
  collect(parts, wanted, tops, sums);
  return softmax_of(tops, scale, [&](int n) { return sums[n]; });
}

__device__ int best_token(int step) {
  float tops[OWNED], ids[OWNED];
  collect(summaries_of(step, TARGET_ROW), every_group, tops, ids);
  return __float_as_int(argmax(tops, [&](int n) { return __float_as_int(ids[n]); }).sum);
}
