// Radix selection by one block, over whatever a `for_each(visit)` enumerates. That hands `visit` a batch
// of keys and their columns, in all lanes of a warp together. A key of 0 stands for nothing.

#include "memory.cuh"
#include "numeric.cuh"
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
};

struct Selector {
  int2 bins[THREADS];  // the largest keys first
  int warp_totals[WARPS];
  Range narrowed;
  uint2 finalists[FINALISTS];
  int num_taken, num_finalists;

  __device__ void clear() {
    bins[threadIdx.x] = {};
    if (threadIdx.x == 0) num_taken = num_finalists = 0;
  }

  // Narrows the range to one bin, and is false if it holds too few keys. The bins reach about to `top`, and
  // the first takes all above.
  template <class ForEach>
  __device__ bool narrow(Range& range, unsigned top, ForEach for_each) {
    int shift = max(32 - BIN_BITS - __clz(top - range.low), 0), lane = threadIdx.x % 32;
    for_each([&](const unsigned (&keys)[BATCH], const int (&)[BATCH]) {
#pragma unroll
      for (unsigned key : keys)
        if (key - range.low <= range.high - range.low) atomicAdd(&bins[THREADS - 1].y - min((key - range.low) >> shift, BINS - 1), 1);
    });
    __syncthreads();
    int2 own = bins[threadIdx.x];
    bins[threadIdx.x] = {};
    int through = inclusive_sum(own.x + own.y);
    if (lane == 31) warp_totals[threadIdx.x / 32] = through;
    __syncthreads();
    int wanted = range.wanted - __reduce_add_sync(FULL_WARP, lane < threadIdx.x / 32 ? warp_totals[lane] : 0) - (through - own.x - own.y);
    bool mine = 0 < wanted && wanted <= own.x + own.y;
    if (mine) {
      bool second = wanted > own.x;
      unsigned bin = BINS - 1 - 2 * threadIdx.x - second, low = range.low + (bin << shift);
      unsigned high = bin == BINS - 1 ? range.high : low + min(range.high - low, (1u << shift) - 1);
      narrowed = {low, high, second ? wanted - own.x : wanted, second ? own.y : own.x};
    }
    if (!__syncthreads_or(mine)) return false;
    range = narrowed;
    return true;
  }

  // Writes the columns of the k largest keys, or is false if fewer than k reach `low`.
  template <class ForEach>
  __device__ bool select(int k, unsigned low, unsigned likely_top, ForEach for_each, int* indices) {
    Range range = {low, ~0u, k, 0};
    unsigned top = max(likely_top, low);
    do {
      if (!narrow(range, top, for_each)) return false;
      top = range.high;
    } while (range.count > FINALISTS && range.low != range.high);
    bool all_equal = range.count > FINALISTS;
    for_each([&](const unsigned (&keys)[BATCH], const int (&columns)[BATCH]) {
      int larger = 0, inside = 0;
#pragma unroll
      for (unsigned key : keys) larger += key > range.high, inside |= key - range.low <= range.high - range.low;
      int* next = indices + reserve(&num_taken, larger);
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
        if (keys[i] > range.high) *next++ = columns[i];
      if (!inside) return;
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        if (keys[i] - range.low > range.high - range.low) continue;
        int slot = atomicAdd(&num_finalists, 1);
        if (!all_equal) finalists[slot] = {keys[i], unsigned(columns[i])};
        else if (slot < range.wanted) indices[k - 1 - slot] = columns[i];
      }
    });
    __syncthreads();
    for (int slot = threadIdx.x / 32; slot < range.count && !all_equal; slot += WARPS) {
      auto [key, column] = finalists[slot];
      int ahead = 0;
      for (int other = threadIdx.x % 32, i = 0; i < FINALISTS / 32; ++i, other += 32)
        ahead += other < range.count && (finalists[other].x > key || (finalists[other].x == key && other < slot));
      ahead = __reduce_add_sync(FULL_WARP, ahead);
      if (ahead < range.wanted && threadIdx.x % 32 == 0) indices[k - 1 - ahead] = column;
    }
    return true;
  }
};
