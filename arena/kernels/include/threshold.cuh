// Guessing from a sample where a row's k-th largest value lies. A guess that proves too high costs only another pass.
#pragma once

// Where to take a sample, from `slot` to the next. The places are uneven, in case the row is periodic.
__device__ inline float jittered(unsigned slot) { return slot + (slot * 0x9E3779B9u >> 8) * 0x1p-24f; }

// A rank in a sample whose value the top k all reach, unless the sample errs by over `deviations` standard deviations.
__device__ inline int safe_rank(float expected, float variance, float deviations, float slack) {
  return expected + deviations * __powf(variance, 0.5f) + slack;
}

// The same among so many threads' maxima, each of which misses the top k with this chance.
__device__ inline int safe_rank_of_maxima(int threads, float missed, float deviations) {
  float expected = threads * (1.f - missed);
  return safe_rank(expected, expected * missed, deviations, 4.f);
}
