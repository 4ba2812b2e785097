// Exact top-k in one launch and, nearly always, one pass over the row.
//
// The blocks of a cluster share a row. Each takes its first loads, which are spread over the whole row,
// as a sample, and finds a threshold that a little more than k values are likely to reach. It leaves
// those candidates with the first block, which selects among them. If they prove too few or too many,
// it selects from the whole row instead. Only the blocks of one cluster wait for each other, and the
// card runs those together.
//
// The launcher defines THREADS, CLUSTER, CAPACITY and ALIGNED.

#include "cluster.cuh"
#include "radix.cuh"

constexpr int LOADS = 4, HELD = 4 * LOADS;        // of 16 bytes, and values, for a thread in one round
constexpr int ROUND = HELD * THREADS * CLUSTER;  // values
constexpr int SEGMENT = CAPACITY / CLUSTER;      // of the candidates, for each block
static_assert(CAPACITY % (BATCH * THREADS) == 0);

// This thread's view of a row. Each of a warp's loads moves through a run of 128 columns for each round.
struct Row {
  const float* values;
  long long step;
  unsigned length;

  __device__ float at(unsigned column) const { return __ldg(values + column * step); }
  __device__ unsigned rounds() const { return (length + ROUND - 1) / ROUND; }

  __device__ unsigned column(unsigned round, unsigned n) const {
    unsigned run = threadIdx.x / 32 * CLUSTER + blockIdx.x % CLUSTER;
    return (run * rounds() + round) * 128 + threadIdx.x % 32 * 4 + n / 4 * (rounds() * (ROUND / LOADS)) + n % 4;
  }

  // NaN, which reaches no threshold, past the end. With ALIGNED, a load that straddles the end is whole.
  __device__ void read(unsigned round, float (&v)[HELD]) const {
#pragma unroll
    for (int n = 0; n < HELD; n += 4) {
      unsigned first = column(round, n);
      float nan = __int_as_float(0x7fffffff);
      if (ALIGNED) {
        float4 four = load_four(values + first, first, length, nan);
        v[n] = four.x, v[n + 1] = four.y, v[n + 2] = four.z, v[n + 3] = four.w;
      } else {
        for (int i = 0; i < 4; ++i) v[n + i] = first + i < length ? at(first + i) : nan;
      }
    }
  }
};

struct Sample {
  unsigned threshold, top;
};

// A key that k values of the row reach, unless the sample errs by 3.5 standard deviations. `extremes` starts as zeros.
__device__ Sample estimate(const float (&v)[HELD], Row row, int k, unsigned* extremes) {
  float share = __fdividef(k, row.length), top = value_of(LOWEST_KEY);
  bool dense = share > 0.1f;  // nearly every maximum of 16 would reach the threshold
#pragma unroll
  for (int n = 0; n < HELD; ++n)
    if (n % 4 == 0 || !dense) top = fmaxf(top, v[n]);
  unsigned key = key_of(top), low = __reduce_min_sync(FULL_WARP, key), high = __reduce_max_sync(FULL_WARP, key);
  if (threadIdx.x % 32 < 2) atomicMax(extremes + threadIdx.x % 32, threadIdx.x % 32 ? high : ~low);
  float missed = __powf(1.f - share, (dense ? LOADS : HELD) * __fdividef(row.length, row.rounds() * ROUND));
  float expected = THREADS * (1.f - missed);
  int wanted = expected + 3.5f * __powf(expected * missed, 0.5f) + 4.f;
  __syncthreads();
  Sample sample = {wanted > THREADS ? LOWEST_KEY : ~extremes[0], extremes[1]};
  for (high = sample.top; sample.threshold < high && wanted <= THREADS;) {
    unsigned middle = high - (high - sample.threshold) / 2;
    int count = __syncthreads_count(key >= middle);
    if (count < wanted) high = middle - 1;
    else sample.threshold = middle;
    if (unsigned(count - wanted) <= 24) break;
  }
  return sample;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS) CLUSTER_DIMS
    select_top_k(const float* logits, long long row_stride, long long column_stride, long long columns,
                 const int* seq_lens, long long next_n, long long top_k, int* indices) {
  extern __shared__ int2 candidates[];  // a key and its column
  __shared__ float4 stash[LOADS][THREADS];  // registers cannot be indexed
  __shared__ Selector selector;
  __shared__ int2 reports[CLUSTER];  // each block's number of candidates, and its threshold
  __shared__ unsigned extremes[2];
  __shared__ int found, sent;
  __shared__ Inbox inbox;
  int index = blockIdx.x / CLUSTER, rank = blockIdx.x % CLUSTER, lane = threadIdx.x % 32, k = top_k, steps = next_n;
  int length = __ldg(seq_lens + (steps == 1 ? index : index / steps));
  // The first loads start before the length is known.
  Row row = {logits + index * row_stride, column_stride, unsigned(columns)};
  float held[HELD], next[HELD];
  row.read(0, held);
  if (threadIdx.x == 0) inbox.open_for_senders(CLUSTER);
  announce_inboxes();
  selector.clear();
  if (threadIdx.x == 0) found = extremes[0] = extremes[1] = 0;
  __syncthreads();
  indices += index * top_k;
  if (steps > 1) length += index % steps + 1 - steps;
  row.length = length = min(max(length, 0), int(columns));
  if (length <= k) {
    for (int i = rank * THREADS + threadIdx.x; i < k; i += CLUSTER * THREADS) indices[i] = i < length ? i : -1;
    return;
  }
  if (length < columns) row.read(0, held);
  if (row.rounds() > 1) row.read(1, next);
  Sample sample = estimate(held, row, k, extremes);
  float bar = value_of(sample.threshold);
  await_inboxes();

  auto post_hits = [&](int round, float (&v)[HELD]) {
    unsigned hits = 0;
#pragma unroll
    for (int n = 0; n < HELD; ++n)
      asm("{.reg .pred p; setp.ge.f32 p, %1, %2; @p or.b32 %0, %0, %3;}" : "+r"(hits) : "f"(v[n]), "f"(bar), "r"(1 << n));
#pragma unroll
    for (int n = 0; n < HELD; n += 4)
      if (hits >> n & 15) stash[n / 4][threadIdx.x] = {v[n], v[n + 1], v[n + 2], v[n + 3]};
    if (round + 2 < row.rounds()) row.read(round + 2, v);
    int slot = reserve(&found, __popc(hits));
    if (slot + __popc(hits) > SEGMENT) {
      if (slot <= SEGMENT) sent = slot;
      return;
    }
#pragma unroll 1
    for (int2* to = candidates + rank * SEGMENT + slot; hits; ++to) {
      unsigned n = 31 - __clz(hits), column = row.column(round, n);
      hits ^= 1 << n;
      unsigned key = key_of((&stash[n / 4][threadIdx.x].x)[n % 4]) & -(column < length);
      inbox.send(0, to, {int(key), int(column)});
    }
  };
#pragma unroll 1
  for (int round = 0; round < row.rounds(); round += 2) {
    post_hits(round, held);
    if (round + 1 < row.rounds()) post_hits(round + 1, next);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    inbox.send(0, reports + rank, {found, int(sample.threshold)});
    inbox.declare(0, sizeof(int2) * (1 + (found > SEGMENT ? sent : found)));
  }
  if (rank) return;
  inbox.wait();

  // Every value that reaches the highest threshold is among the candidates.
  int2 report = reports[lane % CLUSTER];
  constexpr int READERS = THREADS / CLUSTER;  // of each segment
  int most = __reduce_max_sync(FULL_WARP, report.x), count = reports[threadIdx.x / READERS].x;
  const int2* own = candidates + threadIdx.x / READERS * SEGMENT;
  auto each_candidate = [&](auto visit) {
#pragma unroll 1
    for (int start = 0; start < most; start += BATCH * READERS) {
      unsigned keys[BATCH];
      int places[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        int slot = start + i * READERS + threadIdx.x % READERS;
        int2 candidate = own[slot];
        keys[i] = candidate.x & -(slot < count), places[i] = candidate.y;
      }
      visit(keys, places);
    }
  };
  if (most <= SEGMENT && selector.select(k, __reduce_max_sync(FULL_WARP, unsigned(report.y)), sample.top, each_candidate, indices)) return;
  selector.select(k, LOWEST_KEY, sample.top, [&](auto visit) {
#pragma unroll 1
    for (int start = 0; start < length; start += BATCH * THREADS) {
      unsigned keys[BATCH];
      int places[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        places[i] = start + i * THREADS + threadIdx.x;
        keys[i] = key_of(row.at(min(places[i], length - 1))) & -(places[i] < length);
      }
      visit(keys, places);
    }
  }, indices);
}
