// Exact top-k in one launch and, nearly always, one pass over the row.
//
// The blocks of a cluster share a row. They agree on a range of keys that holds the cut, add up their histograms of it,
// and each writes its own columns above the cut's bin. The leader ranks the few inside that bin.
// A row of one round stays in registers. Of a longer one each block keeps the candidates that reach a sampled
// threshold, and reads the row again only if they prove too few or too many. Only the blocks of one cluster wait for
// each other, and the GPU runs those together.
//
// The launcher defines THREADS, CLUSTER, LOADS (of 16 bytes, for a thread in one round), CAPACITY, ALIGNED and
// SHORT (no row is longer than one round).

#include "candidates.cuh"
#include "selector.cuh"

constexpr int WARPS = THREADS / 32;

struct Shared {
  Exchange exchange;
  Range guesses[CLUSTER * WARPS];
  Mailbox mailbox;
};

extern __shared__ Candidates candidates[];

// Each warp tells each block.
__device__ void share_guess(Range range, Shared& s) {
  await_mailboxes();
  if (threadIdx.x % 32 < CLUSTER) s.mailbox.send(threadIdx.x % 32, s.guesses + blockIdx.x % CLUSTER * WARPS + threadIdx.x / 32, range);
}

__device__ Range largest_guesses(Shared& s) {
  s.mailbox.wait();
  Range largest = {};
#pragma unroll
  for (int i = 0; i < CLUSTER * WARPS; i += 32) {
    Range its = s.guesses[(i + threadIdx.x % 32) % (CLUSTER * WARPS)];
    largest = {max(largest.low, its.low), max(largest.high, its.high)};
  }
  return {__reduce_max_sync(FULL_WARP, largest.low), __reduce_max_sync(FULL_WARP, largest.high)};
}

// Lanes form k groups or more, so k keys reach the least of their maxima.
__device__ Range range_of_held(const unsigned (&keys)[HELD], unsigned length, unsigned k, Shared& s) {
  unsigned top = 0;
  for (unsigned key : keys) top = max(top, key);
  unsigned lanes = min(length / 4, CLUSTER * THREADS);
#pragma unroll
  for (int step = 1; step < 8; step *= 2)
    if (k <= lanes / (2 * step)) top = max(top, __shfl_xor_sync(FULL_WARP, top, step));
  // Negated, so that the least is the largest guess, and a lane without keys has none.
  share_guess({__reduce_max_sync(FULL_WARP, -top), __reduce_max_sync(FULL_WARP, top)}, s);
  Range largest = largest_guesses(s);
  return {k <= lanes ? -largest.low : LOWEST_KEY, largest.high};
}

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS) CLUSTER_DIMS
    select_top_k(const unsigned* logits, long long row_stride, long long column_stride, long long columns,
                 const int* seq_lens, long long next_n, long long top_k, int* indices) {
  __shared__ Shared shared;
  Shared& s = opaque_shared(shared);
  int index = blockIdx.x / CLUSTER, k = top_k, steps = next_n;
  int length = __ldg(seq_lens + (steps == 1 ? index : index / steps));
  // The first loads start before the length is known.
  Scores row = {opaque_global(logits + index * row_stride), column_stride, unsigned(columns)};
  float held[HELD], next[HELD];
  row.read(0, held);
  if (threadIdx.x == 128) s.mailbox.open_for_bytes(sizeof(s.guesses));
  s.exchange.open();
  announce_mailboxes();
  if (!SHORT) candidates->clear();
  __syncthreads();
  indices = opaque_global(indices + index * top_k);
  if (steps > 1) length += index % steps + 1 - steps;
  row.length = length = min(max(length, 0), int(columns));
  if (length <= k) {
#pragma unroll 1
    for (int i = blockIdx.x % CLUSTER * THREADS + threadIdx.x; i < k; i += CLUSTER * THREADS) indices[i] = i < length ? i : -1;
    return;
  }
  if (!SHORT && length < columns) row.read(0, held);

  Selector selector = {s.exchange, k, indices};
  Range range;
  if (row.rounds() == 1) {
    unsigned keys[HELD];
    row.to_keys(0, held, keys);
    range = range_of_held(keys, length, k, s);
    if (selector.select(range, [&](auto visit) { visit(keys, Columns{opaque(row.columns(0).first), ROUND / LOADS}); })) return;
  } else {
    row.read(1, next);
    if (CLUSTER > 1) row.prefetch(2), row.prefetch(3);  // no other block keeps memory busy during the estimate
    range = candidates->estimate(held, row, k);
    share_guess(range, s);
    bool all_fit = candidates->list(held, next, row, value_of(range.low));
    range = largest_guesses(s);  // every value that reaches the highest threshold is a candidate
    if (all_fit && selector.select(range, [](auto visit) { candidates->for_each(visit); })) return;
  }
#pragma unroll 1
  while (!selector.select(range, row)) {}
}
