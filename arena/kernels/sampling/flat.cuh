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

// From the least of some positive floats to the largest, as bits, in up to 1,024 bins.
struct __align__(8) Span {
  unsigned least = ~0u, most = 0;

  __device__ void add(unsigned bits) { least = min(least, bits), most = max(most, bits); }
  __device__ bool has(unsigned bits) const { return bits - least <= most - least; }
  __device__ int shift() const { return max(22 - __clz(most - least), 0); }
  __device__ unsigned bin_of(unsigned bits) const { return bits - least >> shift(); }
  __device__ unsigned start_of(unsigned bin) const { return least + (bin << shift()); }
};

// It also clears the histogram.
__device__ Span span_of_block(Span mine, Shared& s) {
  auto of_warp = [](uint2 own) { return uint2{__reduce_min_sync(FULL_WARP, own.x), __reduce_max_sync(FULL_WARP, own.y)}; };
  uint2 extremes = of_warp({mine.least, mine.most});
  __syncthreads();
  if (threadIdx.x % 32 == 0) s.extremes[threadIdx.x / 32] = extremes;
  s.histogram.clear();
  __syncthreads();
  extremes = of_warp(s.extremes[threadIdx.x % WARPS]);
  return {extremes.x, extremes.y};
}

// A level that `rank` of the block's positive values reach, and not many more. It is 0 if there are none.
template <int N>
__device__ unsigned level_of_rank(const unsigned (&bits)[N], int rank, Shared& s) {
  Span mine;
  for (unsigned own : bits)
    if (own) mine.add(own);
  Span span = span_of_block(mine, s);
  for (unsigned own : bits)
    if (own) s.histogram.add(span.bin_of(own));
  __syncthreads();
  return span.most ? span.start_of(s.histogram.find(rank)) : 0;
}

// The bits of a level that k tokens reach, unless the sample errs by five standard deviations.
__device__ unsigned likely_level(Row row, int k, Shared& s) {
  unsigned bits[SAMPLED];
#pragma unroll
  for (int i = 0; i < SAMPLED; i += 4) {
    float4 four = row.four_at(4 * int(jittered(i / 4 * THREADS + threadIdx.x) * (row.size * (1.f / (SAMPLED * THREADS)))));
    memcpy(bits + i, &four, sizeof(four));
  }
  float expected = __fdividef(k, row.size) * (SAMPLED * THREADS);
  return level_of_rank(bits, expected + 5.f * __powf(expected, 0.5f) + 1.f, s);
}
