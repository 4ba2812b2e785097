// Flat rows, where the summaries settle little. A sample of the row tells roughly where a cut lies.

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

// The bits of a level that k tokens reach, unless the sample errs by five standard deviations.
__device__ int likely_level(Row row, int k, Shared& s) {
  unsigned bits[SAMPLED], least = ~0u, most = 0;
#pragma unroll
  for (int i = 0; i < SAMPLED; i += 4) {
    float4 four = row.four_at(4 * int(jittered(i / 4 * THREADS + threadIdx.x) * (row.size * (1.f / (SAMPLED * THREADS)))));
    memcpy(bits + i, &four, sizeof(four));
  }
  for (unsigned own : bits) least = min(least, own - 1), most = max(most, own);
  uint2 of_warp = {__reduce_min_sync(FULL_WARP, least), __reduce_max_sync(FULL_WARP, most)};
  __syncthreads();
  if (threadIdx.x % 32 == 0) s.extremes[0][threadIdx.x / 32] = of_warp;
  s.histogram.clear();
  __syncthreads();
  of_warp = s.extremes[0][threadIdx.x % WARPS];
  least = __reduce_min_sync(FULL_WARP, of_warp.x) + 1, most = __reduce_max_sync(FULL_WARP, of_warp.y);
  int shift = max(22 - __clz(most - least), 0);
  for (unsigned own : bits)
    if (own) s.histogram.add(own - least >> shift);
  __syncthreads();
  float expected = __fdividef(k, row.size) * (SAMPLED * THREADS);
  int wanted = expected + 5.f * __powf(expected, 0.5f) + 1.f;
  return max(least + (s.histogram.find(wanted) << shift), 1u);
}
