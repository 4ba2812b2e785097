// Exact radix selection, by one block or by a whole cluster, over whatever a `for_each(visit)` enumerates. That hands
// `visit` an array of keys and a function that gives their columns, in all lanes of a warp together. A key of 0 stands
// for nothing.

#include "cluster.cuh"
#include "reduce.cuh"

constexpr int WARPS = THREADS / 32, BINS = 2 * THREADS, BIN_BITS = THREADS == 256 ? 9 : THREADS == 512 ? 10 : 11;
constexpr int BATCH = 4, FINALISTS = 64;
constexpr unsigned LOWEST_KEY = 0x007fffffu;  // of -inf

// Where this lane's items start, among those that its warp adds to the counter.
__device__ int reserve(int* counter, int items) {
  int total = __reduce_add_sync(FULL_WARP, items), start = 0;
  if (threadIdx.x % 32 == 0)
    asm volatile("atom.shared.add.s32 %0, [%1], %2;" : "=r"(start) : "r"(shared_address(counter)), "r"(total) : "memory");
  return inclusive_sum(items) - items + __shfl_sync(FULL_WARP, start, 0);
}

// The keys from low to high hold the cut. There are `count` of them, of which `wanted` belong to the result.
struct __align__(16) Range {
  unsigned low, high;
  int wanted, count;

  __device__ bool holds(unsigned key) const { return key - low <= high - low; }
};

// Keys with their columns in shared memory. Each READERS threads share `count` of them; no list has over `most`.
template <int READERS>
struct Listed {
  const int2* entries;
  int count, most;

  template <class Visit>
  __device__ void operator()(Visit visit) const {
#pragma unroll 1
    for (int start = 0; start < most; start += BATCH * READERS) {
      unsigned keys[BATCH];
      int columns[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        int slot = start + i * READERS + threadIdx.x % READERS;
        int2 entry = entries[slot];
        keys[i] = entry.x & -(slot < count), columns[i] = entry.y;
      }
      visit(keys, [&](int i) { return columns[i]; });
    }
  }
};

struct Selector {
  int2 bins[THREADS];  // the largest keys first
  int warp_totals[WARPS];
  Range narrowed;
  int2 finalists[FINALISTS];
  int num_taken, num_inside;  // in a cluster, each starts at the count of the earlier blocks

  __device__ void clear() {
    bins[threadIdx.x] = {};
    if (threadIdx.x == 0) num_taken = num_inside = 0;
  }

  // Narrows the range to one bin, and is false if it holds too few keys. The bins reach about to `top`, and the first
  // takes all above. The lowest key has a bin of its own, since masks and clamps make many keys equal to it.
  template <int BLOCKS, class ForEach>
  __device__ bool narrow(Range& range, unsigned top, ForEach for_each) {
    int shift = max(32 - BIN_BITS - __clz(top - range.low), 0), lane = threadIdx.x % 32;
    unsigned width = 1u << shift, origin = range.low - (width - 1);
    for_each([&](const auto& keys, auto) {
#pragma unroll
      for (unsigned key : keys)
        if (range.holds(key)) atomicAdd(&bins[THREADS - 1].y - min((key - origin) >> shift, BINS - 1), 1);
    });
    int2 earlier = {}, own = take_bins<BLOCKS>(earlier);
    int through = inclusive_sum(own.x + own.y);
    if (lane == 31) warp_totals[threadIdx.x / 32] = through;
    __syncthreads();
    int above = __reduce_add_sync(FULL_WARP, lane < threadIdx.x / 32 ? warp_totals[lane] : 0) + through - own.x - own.y;
    int wanted = range.wanted - above;
    bool mine = 0 < wanted && wanted <= own.x + own.y, second = wanted > own.x;
    if (mine) {
      unsigned bin = BINS - 1 - 2 * threadIdx.x - second, span = range.high - range.low;
      unsigned low = bin ? origin + (bin << shift) : range.low;
      unsigned high = range.low + (bin == BINS - 1 ? span : min(bin << shift, span));
      narrowed = {low, high, second ? wanted - own.x : wanted, second ? own.y : own.x};
      if (BLOCKS > 1) num_inside = second ? earlier.y : earlier.x;
    }
    if (!__syncthreads_or(mine)) return false;
    range = narrowed;
    if (BLOCKS > 1) reserve(&num_taken, second * earlier.x + (wanted > own.x + own.y) * earlier.y);
    return true;
  }

  // This thread's two bins, summed over the blocks, and over those before this one. Leaves them empty.
  template <int BLOCKS>
  __device__ int2 take_bins(int2& earlier) {
    int2 all = {};
    if (BLOCKS > 1) {
      sync_cluster();
#pragma unroll
      for (int block = 0; block < BLOCKS; ++block) {
        if (block == blockIdx.x % BLOCKS) earlier = all;
        int2 theirs = *of_block(bins + threadIdx.x, block);
        all = {all.x + theirs.x, all.y + theirs.y};
      }
      sync_cluster();
    } else {
      __syncthreads();
      all = bins[threadIdx.x];
    }
    bins[threadIdx.x] = {};
    return all;
  }

  // Writes the columns of the keys above the range. Those inside go to `list`, unless they are all equal.
  template <class ForEach>
  __device__ void collect(Range range, int k, ForEach for_each, int2* list, int* indices) {
    for_each([&](const auto& keys, auto column) {
      constexpr int COUNT = sizeof(keys) / sizeof(keys[0]);
      int larger = 0, inside = 0;
#pragma unroll
      for (unsigned key : keys) larger += key > range.high, inside += range.holds(key);
      int* next = indices + reserve(&num_taken, larger);
#pragma unroll
      for (int i = 0; i < COUNT; ++i)
        if (keys[i] > range.high) *next++ = column(i);
      if (!inside) return;
      int slot = atomicAdd(&num_inside, inside);
#pragma unroll
      for (int i = 0; i < COUNT; ++i) {
        if (!range.holds(keys[i])) continue;
        if (range.low != range.high) list[slot] = {int(keys[i]), int(column(i))};
        else if (slot < range.wanted) indices[k - 1 - slot] = column(i);
        ++slot;
      }
    });
  }

  // One block writes the columns of the k largest keys, once `narrow` has found them in the range.
  template <class ForEach>
  __device__ void finish(Range range, int k, ForEach for_each, int* indices) {
    while (range.count > FINALISTS && range.low != range.high) narrow<1>(range, range.high, for_each);
    collect(range, k, for_each, finalists, indices);
    if (range.low == range.high) return;
    __syncthreads();
    for (int slot = threadIdx.x / 32; slot < range.count; slot += WARPS) {
      unsigned key = finalists[slot].x;
      int ahead = 0;
      for (int other = threadIdx.x % 32, i = 0; i < FINALISTS / 32; ++i, other += 32) {
        unsigned its = finalists[other].x;
        ahead += other < range.count && (its > key || (its == key && other < slot));
      }
      ahead = __reduce_add_sync(FULL_WARP, ahead);
      if (ahead < range.wanted && threadIdx.x % 32 == 0) indices[k - 1 - ahead] = finalists[slot].y;
    }
  }

  // The cluster narrows the range until its keys fit into the first block's list, and that block finishes.
  // The cut is likely to lie between `low` and `top`, which must be the same in all blocks.
  template <class ForEach>
  __device__ void select_together(int k, unsigned low, unsigned top, ForEach for_each, int2* list, int* indices) {
    Range range = {low, ~0u, k, 0};
#pragma unroll 1
    for (bool found = false; !found || (range.count > 2 * BATCH * THREADS && range.low != range.high);) {
      found = narrow<CLUSTER>(range, top, for_each);
      top = found ? range.high : low;
      if (!found) range.low = LOWEST_KEY;
      __syncthreads();
    }
    collect(range, k, for_each, of_block(list, 0), indices);
    if (range.low == range.high) return;
    sync_cluster();
    if (blockIdx.x % CLUSTER) return;
    clear();
    __syncthreads();
    finish(range, range.wanted, Listed<THREADS>{list, range.count, range.count}, indices + k - range.wanted);
  }
};
