// A histogram in shared memory. The launcher defines THREADS.
#pragma once

#include "reduce.cuh"

// 1024 bins, with a total for each 32, so that every warp can search them by itself.
struct Histogram {
  int coarse[32], fine[1024];

  __device__ void clear() {
    if (threadIdx.x < 32) coarse[threadIdx.x] = 0;
    for (int i = 0; i < 1024; i += THREADS) fine[i + threadIdx.x] = 0;
  }

  __device__ void add(int bin, int weight = 1) { atomicAdd(&coarse[bin / 32], weight), atomicAdd(&fine[bin], weight); }

  // The bin of the k-th largest entry, or 0 if there are fewer. k becomes the entry's rank within that bin.
  __device__ int find(int& k) const {
    int upper = search(coarse, k);
    return upper * 32 + search(fine + upper * 32, k);
  }

  __device__ static int search(const int* counts, int& k) {
    int lane = threadIdx.x % 32, own = counts[lane], from_here = own;
    for (int step = 1; step < 32; step *= 2) {
      int later = __shfl_down_sync(FULL_WARP, from_here, step);
      if (lane + step < 32) from_here += later;
    }
    int found = last_lane(from_here >= k || lane == 0);
    k -= __shfl_sync(FULL_WARP, from_here - own, found);
    return found;
  }
};
