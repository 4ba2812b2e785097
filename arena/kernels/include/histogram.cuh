// A histogram in shared memory.
#pragma once

#include "reduce.cuh"

// 1024 bins, with a total for each 32, so that every warp can search them by itself.
struct Histogram {
  int coarse[32], fine[1024];

  template <int BLOCK_THREADS>
  __device__ void clear() {
    if (threadIdx.x < 32) coarse[threadIdx.x] = 0;
    for (int i = 0; i < 1024; i += BLOCK_THREADS) fine[i + threadIdx.x] = 0;
  }

  __device__ void add(unsigned bin, int weight = 1) { atomicAdd(&coarse[bin / 32], weight), atomicAdd(&fine[bin], weight); }

  // The bin of the k-th largest entry, or 0 if there are fewer. k becomes the entry's rank within that bin.
  __device__ int find(int& k) const {
    int upper = search(coarse, k);
    return upper * 32 + search(fine + upper * 32, k);
  }

  __device__ static int search(const int* counts, int& k) {
    int lane = threadIdx.x % 32, own = counts[31 - lane];
    bool passed = inclusive_sum(own) < k && lane < 31;
    k -= __reduce_add_sync(FULL_WARP, passed ? own : 0);
    return 31 - __popc(__ballot_sync(FULL_WARP, passed));
  }
};
