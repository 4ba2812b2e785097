// Flat rows, where the summaries settle little. A sample of the row tells roughly where a cut lies.
#pragma once

#include "radix.cuh"
#include "summary.cuh"
#include "threshold.cuh"

constexpr int SAMPLED = 16;  // tokens for a thread

// Whether the maxima from a bin up, which is as much as top-k is sure to keep, hold under about a fifth of the mass.
// It reads their histogram, and takes each for the start of its octave.
__device__ bool is_flat(int bin, Shared& s) {
  constexpr int LOWEST = 10, ONE = 1 << 31 - LOWEST;
  int octave = threadIdx.x % 32;
  unsigned mass = octave >= max(bin / 32, LOWEST) ? unsigned(s.histogram.coarse[octave]) << octave - LOWEST : 0;
  return __reduce_add_sync(FULL_WARP, mass) < ONE / 7;
}

// Whether most groups share their maximum. A random token is then likely to be kept, and a list would be too long.
__device__ bool is_level(Shared& s) { return __syncthreads_count(s.summary[threadIdx.x].x == s.summary[0].x) > THREADS * 7 / 8; }

using Span = KeyRange<unsigned>;  // of the bits of positive floats

// It also clears the histogram.
__device__ Span span_of_block(Span mine, Shared& s) {
  auto of_warp = [](uint2 own) { return uint2{__reduce_min_sync(FULL_WARP, own.x), __reduce_max_sync(FULL_WARP, own.y)}; };
  uint2 extremes = of_warp({mine.low, mine.high});
  __syncthreads();
  s.histogram.clear<THREADS>();
  extremes = of_warp(across_warps<WARPS>(extremes, s.extremes));
  return {extremes.x, extremes.y};
}

// A level that `rank` of the block's positive values reach, and not many more. It is 0 if there are none.
template <int N>
__device__ unsigned level_of_rank(const unsigned (&bits)[N], int rank, Shared& s) {
  Span mine = Span::empty();
  for (unsigned own : bits)
    if (own) mine.add(own);
  Span span = span_of_block(mine, s);
  if (!span.high) return 0;
  radix_pass(span, rank, s.histogram, [&](auto count) {
    for (unsigned own : bits) count(own, 1);
  });
  return span.low;
}

// The bits of a level that k tokens reach, unless the sample errs by five standard deviations.
__device__ unsigned likely_level(Probs row, int k, Shared& s) {
  unsigned bits[SAMPLED];
#pragma unroll
  for (int i = 0; i < SAMPLED; i += 4) {
    float4 four = row.four_at(4 * int(jittered(i / 4 * THREADS + threadIdx.x) * (row.size * (1.f / (SAMPLED * THREADS)))));
    memcpy(bits + i, &four, sizeof(four));
  }
  float expected = __fdividef(k, row.size) * (SAMPLED * THREADS);
  return level_of_rank(bits, safe_rank(expected, expected, 5.f, 1.f), s);
}
