// Flat rows, where the summaries settle little. A sample of the row tells roughly where a cut lies.

constexpr int SAMPLED = 16;  // tokens for a thread

// Whether the maxima from `bound` up, which is as much as top-k is sure to keep, hold little of the row's mass.
__device__ bool is_flat(float bound, Totals& totals, Shared& s) {
  float excess = 0.f;
  for (int i = 0; i < OWNED; ++i) {
    float2 summary = s.summary[i * THREADS + threadIdx.x];
    excess += (summary.x >= bound ? summary.x : 0.f) - 0.2f * summary.y;
  }
  return totals.of_mass(excess) < 0.f;
}

struct Estimate {
  float level, count;
};

// A level that k tokens reach, unless the sample errs by five standard deviations, and about how many do.
__device__ Estimate likely_level(Row row, int k, Totals& totals, Shared& s) {
  unsigned bits[SAMPLED], least = ~0u, most = 0;
#pragma unroll
  for (int i = 0; i < SAMPLED; i += 4) {
    float4 four = row.four_at(4 * int(jittered(i / 4 * THREADS + threadIdx.x) * (row.size * (1.f / (SAMPLED * THREADS)))));
    memcpy(bits + i, &four, sizeof(four));
  }
  for (unsigned own : bits) least = min(least, own - 1), most = max(most, own);
  __syncthreads();
  s.histogram.clear();
  Tally of_warp = totals.exchanged({int(__reduce_min_sync(FULL_WARP, least)), int(__reduce_max_sync(FULL_WARP, most))});
  least = __reduce_min_sync(FULL_WARP, unsigned(of_warp.fewest)) + 1, most = __reduce_max_sync(FULL_WARP, unsigned(of_warp.most));
  int shift = max(22 - __clz(most - least), 0);
  for (unsigned own : bits)
    if (own) s.histogram.add(own - least >> shift);
  __syncthreads();
  float share = __fdividef(SAMPLED * THREADS, row.size), expected = k * share;
  int wanted = expected + 5.f * __powf(expected, 0.5f) + 1.f, bin = s.histogram.find(wanted);
  int reaching = s.histogram.above(bin) + s.histogram.fine[bin];
  return {fmaxf(__uint_as_float(least + (bin << shift)), just_above(0.f)), __fdividef(reaching, share)};
}
