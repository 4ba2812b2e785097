// A lower bound on the k-th largest token, from a histogram of some tokens. Its bins are 1/32 of an octave, from 2^-31 to 2.
#pragma once

#include "summary.cuh"

constexpr int LOWEST_BITS = 0x30000000, BIN_SHIFT = 18;

__device__ float bin_start(int bin) { return bin ? __int_as_float(LOWEST_BITS + (bin << BIN_SHIFT)) : 0.f; }

__device__ int bin_of(float prob) { return min(max(__float_as_int(prob) - LOWEST_BITS, 0) >> BIN_SHIFT, 1023); }

// The bin of the k-th largest entry. With fewer entries, s.bin stays as it was.
// Each warp searches two octaves, which is quicker than one search for the octave and another within it.
__device__ int find_bin(int k, Shared& s) {
  static_assert(THREADS == 512);
  __syncthreads();
  int lane = threadIdx.x % 32, lower = 2 * (threadIdx.x ^ 31);
  int upper_count = s.histogram.fine[lower + 1], count = s.histogram.fine[lower] + upper_count;
  int left = k - __reduce_add_sync(FULL_WARP, lane / 2 > threadIdx.x / 32 ? s.histogram.coarse[lane] : 0);
  left -= inclusive_sum(count) - count;
  if (0 < left && left <= count) s.bin = lower + (left <= upper_count);
  __syncthreads();
  return s.bin;
}

// Needs a clear histogram.
__device__ int bin_from_maxima(int k, Shared& s) {
  int bins[OWNED];
  for (int i = 0; i < OWNED; ++i) bins[i] = bin_of(s.summary[i * THREADS + threadIdx.x].x);
  for (int bin : bins) s.histogram.add(bin);
  return find_bin(k, s);
}

// Where the large tokens lie together, as in a sorted row, the maxima give a poor bound. The heavy groups' tokens mend it.
__device__ int bin_from_heavy_groups(Probs row, int k, int bin, Shared& s) {
  constexpr float HEAVY = 4.f / GROUPS;
  __syncthreads();
  empty_lists(s);
  int listed = list_groups([](float2 summary) { return summary.y - summary.x > HEAVY; }, s);
  if (!listed) return bin;
#pragma unroll 1
  for (int slot = threadIdx.x / 32; slot < listed; slot += WARPS) {
    int group = s.listed[slot];
    float least = bin_start(bin + 1), top = s.summary[group].x;
    row.read_by_warp(group, [&](Token token) {
      if (least <= token.prob && token.prob < top) s.histogram.add(bin_of(token.prob));
    });
  }
  return find_bin(k, s);
}
