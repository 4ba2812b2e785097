// Exact radix selection by a whole cluster, over whatever each block's `for_each(visit)` enumerates. That hands `visit`
// an array of keys and a function that gives their columns, in all lanes of a warp together.

#include "cluster.cuh"
#include "histogram.cuh"
#include "lists.cuh"

constexpr int SLOT_BITS = 8, FINALISTS = 1 << SLOT_BITS;

struct Exchange {
  __align__(16) int counts[BINS + 4];  // the spare one takes keys below the range, which is faster than a branch
  __align__(16) int received[2][CLUSTER][CLUSTER > 1 ? BINS : 1];  // another block may be one pass ahead
  Histogram of_all;
#if CLUSTER > 1
  Histogram of_earlier_blocks;
#endif
  uint2 finalists[FINALISTS];  // each has an order that no other shares, and a column
  int num_taken, num_inside;
  Inbox counts_inboxes[2], finalists_inbox;

  __device__ void clear_counts() {
    if (threadIdx.x < BINS / 4) reinterpret_cast<int4*>(counts)[threadIdx.x] = {};
  }

  __device__ void open() {
    if (threadIdx.x == 32) counts_inboxes[0].open_for_bytes(sizeof(received[0]));
    if (threadIdx.x == 64) counts_inboxes[1].open_for_bytes(sizeof(received[1]));
    if (threadIdx.x == 96) finalists_inbox.open_for_senders(1), num_taken = num_inside = 0;
    if (threadIdx.x < 32) of_all.coarse[threadIdx.x] = 0;
#if CLUSTER > 1
    if (threadIdx.x < 32) of_earlier_blocks.coarse[threadIdx.x] = 0;
#endif
    clear_counts();
  }
};

struct Selector {
  Exchange& x;
  int k, *indices;
  unsigned passes = 0;

  // Counts the keys from bins.low up.
  template <class Bins, class ForEach>
  __device__ void count(Bins bins, ForEach for_each) {
    if (passes) x.clear_counts(), __syncthreads();
    for_each([&](const auto& keys, auto) {
#pragma unroll
      for (unsigned key : keys) atomicAdd(x.counts + (key >= bins.low ? bins.of(key) : BINS), 1);
    });
    __syncthreads();
#if CLUSTER > 1
    Inbox& inbox = x.counts_inboxes[passes % 2];
    auto& received = x.received[passes % 2];
    if (passes >= 2 && threadIdx.x == 0) inbox.reopen_for_bytes(sizeof(received));
    unsigned rank = blockIdx.x % CLUSTER, first = 4 * threadIdx.x % BINS;
    int4 four = *reinterpret_cast<int4*>(x.counts + first);
#pragma unroll
    for (unsigned i = 0; i < CLUSTER * BINS; i += 4 * THREADS)
      inbox.send((rank + (i + 4 * threadIdx.x) / BINS) % CLUSTER, reinterpret_cast<int4*>(received[rank] + first), four);
    inbox.wait(passes / 2);
#pragma unroll
    for (unsigned i = 0, bin = threadIdx.x; i < BINS && bin < BINS; i += THREADS, bin += THREADS) {
      int all = 0, earlier = 0;
#pragma unroll
      for (int block = 0; block < CLUSTER; ++block) {
        if (block == rank) earlier = all;
        all += received[block][bin];
      }
      x.of_all.set(bin, all), x.of_earlier_blocks.set(bin, earlier);
    }
#else
#pragma unroll
    for (unsigned i = 0; i < BINS; i += THREADS) x.of_all.set(i + threadIdx.x, x.counts[i + threadIdx.x]);
#endif
    __syncthreads();
    passes += 1;
  }

  // Writes the columns of the keys above the range, which is that bin. Those inside go to the first block, unless
  // they are all equal. The result takes `wanted` of them.
  template <class ForEach>
  __device__ void collect(Range range, int bin, int wanted, ForEach for_each) {
#if CLUSTER > 1
    int taken_before = x.of_earlier_blocks.above(bin), inside_before = x.of_earlier_blocks.fine[bin];
#else
    int taken_before = 0, inside_before = 0;
#endif
    for_each([&](const auto& keys, auto column) {
      constexpr int COUNT = sizeof(keys) / sizeof(keys[0]);
      unsigned above = 0, inside = 0;
#pragma unroll
      for (int n = 0; n < COUNT; ++n) mark(above, n, keys[n] > range.high), mark(inside, n, keys[n] >= range.low);
      inside ^= above;
      int slot = inside ? inside_before + fetch_add(&x.num_inside, __popc(inside)) : 0;
      int next = taken_before + reserve_for_warp(&x.num_taken, __popc(above));
#pragma unroll 1
      for (; inside && (range.low != range.high || slot < wanted); ++slot) {
        unsigned n = take_highest(inside);
        if (range.low == range.high) indices[k - 1 - slot] = column(n);
        else x.finalists_inbox.send(0, x.finalists + slot, {(pick<COUNT>(keys, n) - range.low) << SLOT_BITS | slot, column(n)});
      }
      // Lanes write side by side, one column each at a time.
#pragma unroll 1
      for (unsigned lanes; (lanes = __ballot_sync(FULL_WARP, above)); next += __popc(lanes))
        if (above) indices[next + lanes_before(lanes)] = column(take_highest(above));
    });
  }

  // Four lanes rank each finalist.
  __device__ void rank_finalists(int count, int wanted) {
    x.finalists_inbox.wait();
#pragma unroll 1
    for (int start = threadIdx.x / 32 * 8; start < count; start += THREADS / 4) {
      int slot = start + threadIdx.x % 32 / 4, ahead = 0;
      uint2 mine = x.finalists[slot];
#pragma unroll 4
      for (int other = threadIdx.x % 4; other < count; other += 4) ahead += x.finalists[other].x > mine.x;
      ahead = warp_sum<4>(ahead);
      if (slot < count && ahead < wanted && threadIdx.x % 4 == 0) indices[k - 1 - ahead] = mine.y;
    }
  }

  // False if fewer than k keys reach the range, which then becomes all that lies below it. All blocks must give the same.
  template <class ForEach>
  __device__ bool select(Range& range, ForEach for_each) {
    int bin, wanted, inside;
    auto narrows_enough = [&](auto bins) {
      count(bins, for_each);
      bin = x.of_all.find(wanted = k), inside = x.of_all.fine[bin];
      if (wanted > inside) return true;
      range = bins.keys_in(bin);
      return range.low == range.high || (inside <= FINALISTS && !((range.high - range.low) >> (32 - SLOT_BITS)));
    };
    // A kernel for short rows only is faster without this code.
    bool done = !SHORT && passes == 0 && SignedBins::suit(range) && narrows_enough(SignedBins(range));
#pragma unroll 1
    while (!done) done = narrows_enough(EvenBins(range));
    if (wanted > inside) return range = {LOWEST_KEY, range.low}, false;
    bool ranks = range.low != range.high && blockIdx.x % CLUSTER == 0;
    if (ranks && threadIdx.x == 0) x.finalists_inbox.declare(0, sizeof(uint2) * inside);
    collect(range, bin, wanted, for_each);
    if (ranks) rank_finalists(inside, wanted);
    return true;
  }
};
