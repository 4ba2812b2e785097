// Ranking a short list in shared memory by comparing all pairs. Four neighbouring lanes share an item's comparisons.
#pragma once

#include "reduce.cuh"

// compare(sum, mine, first) adds what this lane's quarter of the STEP items from `first` on contributes to the rank of
// `mine`. Then one lane calls finish(slot, mine, the whole sum). Up to 7 slots past `slots` get such calls too.
template <int BLOCK_THREADS, int STEP, class Sum, class Item, class Compare, class Finish>
__device__ inline void rank_all_pairs(int slots, int others, Item item_at, Compare compare, Finish finish) {
#pragma unroll 1
  for (int start = threadIdx.x / 32 * 8; start < slots; start += BLOCK_THREADS / 4) {
    int slot = start + threadIdx.x % 32 / 4;
    auto mine = item_at(slot);
    Sum sum = {};
#pragma unroll 1
    for (int first = 0; first < others; first += STEP) compare(sum, mine, first);
    sum = warp_sum<4>(sum);
    if (threadIdx.x % 4 == 0) finish(slot, mine, sum);
  }
}
