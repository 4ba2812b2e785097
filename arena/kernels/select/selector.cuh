// Exact radix selection by a whole cluster, over whatever each block's `for_each(visit)` enumerates. That hands `visit`
// an array of keys and a function that gives their columns, in all lanes of a warp together.
#pragma once

#include "bins.cuh"
#include "cluster.cuh"
#include "lists.cuh"
#include "rank.cuh"
#include "scores.cuh"

constexpr int SLOT_BITS = 8, FINALISTS = 1 << SLOT_BITS;

// Numbers of keys, in all blocks and in those before this one.
struct __align__(8) Count {
  int all, earlier;

  __device__ Count operator+(Count other) const { return {all + other.all, earlier + other.earlier}; }
};

// The bin of the k-th largest key, or the lowest bin if there are fewer.
struct __align__(16) Cut {
  Count above, inside;
  Range keys;
};

struct Exchange {
  __align__(16) int counts[BINS + 4];  // the spare one takes keys below the range, which is faster than a branch
  __align__(16) int received[2][CLUSTER][CLUSTER > 1 ? BINS : 1];  // another block may be one pass ahead
  Count of_warps[THREADS / 32];
  Cut cut;
  __align__(16) uint2 finalists[FINALISTS];  // each has an order that no other shares, and a column
  int num_taken, num_inside;
  Mailbox counts_mailboxes[2], finalists_mailbox;

  __device__ void clear_counts() {
    if (threadIdx.x < BINS / 4) reinterpret_cast<int4*>(counts)[threadIdx.x] = {};
  }

  __device__ void open() {
    if (threadIdx.x == 32) counts_mailboxes[0].open_for_bytes(sizeof(received[0]));
    if (threadIdx.x == 64) counts_mailboxes[1].open_for_bytes(sizeof(received[1]));
    if (threadIdx.x == 96) finalists_mailbox.open_for_senders(1), num_taken = num_inside = 0;
    if (threadIdx.x < FINALISTS) finalists[threadIdx.x].x = 0;
    clear_counts();
  }
};

struct Selector {
  Exchange& x;
  int k, *indices;
  unsigned passes = 0;

  // Counts the keys from bins.low up, and tells all blocks.
  template <class Bins, class ForEach>
  __device__ void count(Bins bins, ForEach for_each) {
    if (passes) x.clear_counts(), __syncthreads();
    for_each([&](const auto& keys, auto) {
#pragma unroll
      for (unsigned key : keys) atomicAdd(x.counts + (key >= bins.low ? bins.of(key) : BINS), 1);
    });
    __syncthreads();
#if CLUSTER > 1
    Mailbox& mailbox = x.counts_mailboxes[passes % 2];
    auto& received = x.received[passes % 2];
    if (passes >= 2 && threadIdx.x == 0) mailbox.reopen_for_bytes(sizeof(received));
    unsigned rank = blockIdx.x % CLUSTER, first = 4 * threadIdx.x % BINS;
    int4 four = *reinterpret_cast<int4*>(x.counts + first);
#pragma unroll
    for (unsigned i = 0; i < CLUSTER * BINS && 4 * threadIdx.x < CLUSTER * BINS; i += 4 * THREADS)
      mailbox.send((rank + (i + 4 * threadIdx.x) / BINS) % CLUSTER, reinterpret_cast<int4*>(received[rank] + first), four);
    mailbox.wait(passes / 2);
#endif
  }

  __device__ Count count_in(unsigned bin) const {
    if (CLUSTER == 1) return {x.counts[bin], 0};
    Count count = {};
#pragma unroll
    for (int block = 0; block < CLUSTER; ++block) {
      if (block == blockIdx.x % CLUSTER) count.earlier = count.all;
      count.all += x.received[passes % 2][block][bin];
    }
    return count;
  }

  // Threads take the bins from the highest down, and the one that passes k tells the others.
  template <class Bins>
  __device__ Cut find_cut(Bins bins) {
    constexpr int OWNED = BINS > THREADS ? BINS / THREADS : 1;
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, highest = BINS - 1 - OWNED * threadIdx.x;
    Count inside[OWNED], above = {};
    if (highest >= 0) {
      Count own = {};
#pragma unroll
      for (int i = 0; i < OWNED; ++i) inside[i] = count_in(highest - i), own = own + inside[i];
      Count through = {inclusive_sum(own.all), CLUSTER > 1 ? inclusive_sum(own.earlier) : 0};
      above = {through.all - own.all, through.earlier - own.earlier};
      if (lane == 31) x.of_warps[warp] = through;
    }
    __syncthreads();
    if (highest >= 0) {
      Count higher = lane < warp ? x.of_warps[lane] : Count{};
      above = above + Count{__reduce_add_sync(FULL_WARP, higher.all), CLUSTER > 1 ? __reduce_add_sync(FULL_WARP, higher.earlier) : 0};
#pragma unroll
      for (int i = 0; i < OWNED; above = above + inside[i++])
        if (above.all < k && (k <= above.all + inside[i].all || i == highest)) x.cut = {above, inside[i], bins.keys_in(highest - i)};
    }
    __syncthreads();
    passes += 1;
    return x.cut;
  }

  // Writes the columns of the keys above the cut's bin. Those inside go to the leader, unless they are all equal.
  template <class ForEach>
  __device__ void collect(Cut cut, ForEach for_each) {
    Range range = cut.keys;
    int wanted = k - cut.above.all;
    for_each([&](const auto& keys, auto column) {
      constexpr int COUNT = sizeof(keys) / sizeof(keys[0]);
      unsigned above = 0, inside = 0;
#pragma unroll
      for (int n = 0; n < COUNT; ++n) mark(above, n, keys[n] > range.high), mark(inside, n, keys[n] >= range.low);
      inside ^= above;
      int slot = inside ? cut.inside.earlier + fetch_add(&x.num_inside, __popc(inside)) : 0;
      unsigned next = cut.above.earlier + reserve_for_warp(&x.num_taken, __popc(above));
#pragma unroll 1
      for (; inside && (range.low != range.high || slot < wanted); ++slot) {
        unsigned n = take_highest(inside);
        if (range.low == range.high) indices[k - 1 - slot] = column(n);
        else x.finalists_mailbox.send(0, x.finalists + slot, {(pick<COUNT>(keys, n) - range.low) << SLOT_BITS | slot, column(n)});
      }
      // Lanes write side by side, one column each at a time. A few keys are quicker to go through than to search.
      if constexpr (COUNT <= 4) {
#pragma unroll
        for (int n = 0; n < COUNT; ++n) {
          unsigned lanes = __ballot_sync(FULL_WARP, keys[n] > range.high), its = column(n);
          if (keys[n] > range.high) indices[next + lanes_before(lanes)] = its;
          next += __popc(lanes);
        }
      } else {
#pragma unroll 1
        for (unsigned lanes; (lanes = __ballot_sync(FULL_WARP, above)); next += __popc(lanes))
          if (above) indices[next + lanes_before(lanes)] = column(take_highest(above));
      }
    });
  }

  // Unused slots have the lowest order.
  __device__ void rank_finalists(int count, int wanted) {
    x.finalists_mailbox.wait();
    auto compare = [&](int& ahead, uint2 mine, int first) {
#pragma unroll
      for (int i = 0; i < 32; i += 8) {
        uint4 two = *reinterpret_cast<uint4*>(x.finalists + first + i + threadIdx.x % 4 * 2);
        ahead += (two.x > mine.x) + (two.z > mine.x);
      }
    };
    auto finalist = [&](int slot) { return x.finalists[slot]; };
    rank_all_pairs<THREADS, 32, int>(count, count, finalist, compare, [&](int slot, uint2 mine, int ahead) {
      if (slot < count && ahead < wanted) indices[k - 1 - ahead] = mine.y;
    });
  }

  // False if fewer than k keys reach the range, which then becomes all that lies below it. All blocks must give the same.
  template <class ForEach>
  __device__ bool select(Range& range, ForEach for_each) {
    Cut cut;
    auto too_few = [&] { return cut.above.all + cut.inside.all < k; };
    auto narrows_enough = [&](auto bins) {
      count(bins, for_each);
      cut = find_cut(bins);
      if (too_few()) return true;
      range = cut.keys;
      return range.low == range.high || (cut.inside.all <= FINALISTS && !((range.high - range.low) >> (32 - SLOT_BITS)));
    };
    // A kernel for short rows only is faster without this code.
    bool done = !SHORT && passes == 0 && SignedBins::suit(range) && narrows_enough(SignedBins(range));
#pragma unroll 1
    while (!done) done = narrows_enough(EvenBins(range));
    if (too_few()) return range = {LOWEST_KEY, range.low}, false;
    bool ranks = range.low != range.high && blockIdx.x % CLUSTER == 0;
    if (ranks && threadIdx.x == 0) x.finalists_mailbox.declare(0, sizeof(uint2) * cut.inside.all);
    collect(cut, for_each);
    if (ranks) rank_finalists(cut.inside.all, k - cut.above.all);
    return true;
  }
};
