// Exact top-k in one launch and, nearly always, one pass over the row.
//
// The blocks of a cluster share a row. Each takes its first loads, which are spread over the whole row, as a sample,
// and finds a threshold that a little more than k values are likely to reach. It leaves those candidates with the first
// block, which selects among them. If they prove too few or too many, the whole cluster selects from the row itself.
// A row that one block holds in its registers needs no candidates. Only the blocks of one cluster wait for each other,
// and the card runs those together.
//
// The launcher defines THREADS, CLUSTER, LOADS (of 16 bytes, for a thread in one round), CAPACITY, ALIGNED and
// SHORT (no row is longer than one round of one block).

#include "row.cuh"
#include "radix.cuh"

constexpr int SEGMENT = CAPACITY / CLUSTER;  // of the candidates, for each block
constexpr unsigned DONE = 0;                 // in place of a lower bound
static_assert(CAPACITY % (BATCH * THREADS) == 0 && CAPACITY >= 2 * BATCH * THREADS);

struct Shared {
  float4 stash[LOADS][SHORT ? 1 : THREADS];  // registers cannot be indexed
  Selector selector;
  int2 reports[CLUSTER];  // each block's number of candidates, and its threshold
  uint2 advice;           // from the first block: DONE, or where the cut is likely to lie
  unsigned extremes[2];
  int found, sent;
  Inbox inbox, advice_inbox;
};

// The least and the largest of a key from each thread.
__device__ uint2 extremes_of(unsigned key, Shared& s) {
  unsigned low = __reduce_min_sync(FULL_WARP, key), high = __reduce_max_sync(FULL_WARP, key);
  if (threadIdx.x % 32 < 2) atomicMax(s.extremes + threadIdx.x % 32, threadIdx.x % 32 ? high : ~low);
  __syncthreads();
  return {~s.extremes[0], s.extremes[1]};
}

__device__ void select_from_registers(const float (&v)[HELD], Row row, int k, Shared& s, int* indices) {
  unsigned keys[HELD], top = LOWEST_KEY;
  row.to_keys(0, v, keys);
  for (unsigned key : keys) top = max(top, key);
  uint2 maxima = extremes_of(top, s);
  auto each_key = [&](auto visit) { visit(keys, [&](int n) { return row.column(0, n); }); };
  Range range = {k <= THREADS ? maxima.x : LOWEST_KEY, ~0u, k, 0};  // every thread has a key that reaches the least maximum
  s.selector.narrow<1>(range, maxima.y, each_key);
  s.selector.finish(range, k, each_key, indices);
}

// A key that k values of the row reach, unless the sample errs by 3.5 standard deviations.
__device__ unsigned estimate(const float (&v)[HELD], Row row, int k, uint2& maxima, Shared& s) {
  float share = __fdividef(k, row.length), top = value_of(LOWEST_KEY);
  bool dense = share > 0.1f;  // nearly every maximum of 16 would reach the threshold
#pragma unroll
  for (int n = 0; n < HELD; ++n)
    if (n % 4 == 0 || !dense) top = fmaxf(top, v[n]);
  unsigned key = key_of(top);
  float missed = __powf(1.f - share, (dense ? LOADS : HELD) * __fdividef(row.length, row.rounds() * ROUND));
  float expected = THREADS * (1.f - missed);
  int wanted = expected + 3.5f * __powf(expected * missed, 0.5f) + 4.f;
  maxima = extremes_of(key, s);
  if (wanted > THREADS) return LOWEST_KEY + 1;
  // If most maxima are equal to the least, so are far too many values. Only the larger ones can be candidates.
  unsigned threshold = maxima.x + (wanted <= THREADS / 2 || maxima.x == LOWEST_KEY);
  for (unsigned high = maxima.y, middle = maxima.x == LOWEST_KEY ? threshold + 1 : 0; threshold < high; middle = 0) {
    middle = middle ? middle : high - (high - threshold) / 2;
    int count = __syncthreads_count(key >= middle);
    if (count < wanted) high = middle - 1;
    else threshold = middle;
    if (unsigned(count - wanted) <= min(wanted / 3, 24)) break;
  }
  return threshold;
}

// Sends the values that reach the threshold to the first block. `held` has the first round's, and `next` the second's.
__device__ void post_candidates(float (&held)[HELD], float (&next)[HELD], Row row, unsigned threshold, int2* segment, Shared& s) {
  float bar = value_of(threshold);
  auto post = [&](int round, float (&v)[HELD]) {
    unsigned hits = 0;
#pragma unroll
    for (int n = 0; n < HELD; ++n)
      asm("{.reg .pred p; setp.ge.f32 p, %1, %2; @p or.b32 %0, %0, %3;}" : "+r"(hits) : "f"(v[n]), "f"(bar), "r"(1 << n));
#pragma unroll
    for (int n = 0; n < HELD; n += 4)
      if (hits >> n & 15) s.stash[n / 4][threadIdx.x] = {v[n], v[n + 1], v[n + 2], v[n + 3]};
    if (round + 2 < row.rounds()) row.read(round + 2, v);
    int slot = reserve(&s.found, __popc(hits));
    if (slot + __popc(hits) > SEGMENT) {
      if (slot <= SEGMENT) s.sent = slot;
      return;
    }
#pragma unroll 1
    for (int2* to = segment + slot; hits; ++to) {
      unsigned n = 31 - __clz(hits), column = row.column(round, n);
      hits ^= 1 << n;
      unsigned key = key_of((&s.stash[n / 4][threadIdx.x].x)[n % 4]) & -(column < row.length);
      s.inbox.send(0, to, {int(key), int(column)});
    }
  };
#pragma unroll 1
  for (int round = 0; round < row.rounds(); round += 2) {
    post(round, held);
    if (round + 1 < row.rounds()) post(round + 1, next);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    s.inbox.send(0, s.reports + blockIdx.x % CLUSTER, {s.found, int(threshold)});
    s.inbox.declare(0, sizeof(int2) * (1 + (s.found > SEGMENT ? s.sent : s.found)));
  }
}

// For the first block. It tells the others at once whether they are still needed, and returns that advice.
__device__ uint2 select_from_candidates(const int2* candidates, int k, uint2 maxima, Shared& s, int* indices) {
  s.inbox.wait();
  constexpr int READERS = THREADS / CLUSTER;  // of each segment
  int2 report = s.reports[threadIdx.x % CLUSTER];
  int segment = threadIdx.x / READERS, most = __reduce_max_sync(FULL_WARP, report.x);
  Listed<READERS> listed = {candidates + segment * SEGMENT, s.reports[segment].x, most};
  // Every value that reaches the highest threshold is among the candidates.
  Range range = {__reduce_max_sync(FULL_WARP, unsigned(report.y)), ~0u, k, 0};
  bool enough = most <= SEGMENT && s.selector.narrow<1>(range, max(maxima.y, range.low), listed);
  uint2 advice = {enough ? DONE : maxima.x, maxima.y};
  if (0 < threadIdx.x && threadIdx.x < CLUSTER) s.advice_inbox.send(threadIdx.x, &s.advice, advice);
  if (enough) s.selector.finish(range, k, listed, indices);
  return advice;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS) CLUSTER_DIMS
    select_top_k(const float* logits, long long row_stride, long long column_stride, long long columns,
                 const int* seq_lens, long long next_n, long long top_k, int* indices) {
  extern __shared__ int2 candidates[];  // a key and its column
  __shared__ Shared s;
  int index = blockIdx.x / CLUSTER, rank = blockIdx.x % CLUSTER, k = top_k, steps = next_n;
  int length = __ldg(seq_lens + (steps == 1 ? index : index / steps));
  // The first loads start before the length is known.
  Row row = {logits + index * row_stride, column_stride, unsigned(columns)};
  float held[HELD], next[HELD];
  row.read(0, held);
  if (threadIdx.x == 0) s.inbox.open_for_senders(CLUSTER), s.advice_inbox.open_for_bytes(sizeof(s.advice));
  announce_inboxes();
  s.selector.clear();
  if (threadIdx.x == 0) s.found = s.extremes[0] = s.extremes[1] = 0;
  __syncthreads();
  indices += index * top_k;
  if (steps > 1) length += index % steps + 1 - steps;
  row.length = length = min(max(length, 0), int(columns));
  if (length <= k) {
    for (int i = rank * THREADS + threadIdx.x; i < k; i += CLUSTER * THREADS) indices[i] = i < length ? i : -1;
    return;
  }
  if constexpr (SHORT) {
    select_from_registers(held, row, k, s, indices);
  } else {
    if (length < columns) row.read(0, held);
    if (row.rounds() > 1) row.read(1, next);
    uint2 maxima, advice;
    unsigned threshold = estimate(held, row, k, maxima, s);
    await_inboxes();
    post_candidates(held, next, row, threshold, candidates + rank * SEGMENT, s);
    if (rank == 0) advice = select_from_candidates(candidates, k, maxima, s, indices);
    else s.advice_inbox.wait(), advice = s.advice;
    if (advice.x != DONE) s.selector.select_together(k, advice.x, advice.y, row, candidates, indices);
  }
}
