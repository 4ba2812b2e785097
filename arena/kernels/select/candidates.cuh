// Rows of several rounds. A block lists those of its values that reach a threshold, which its first round suggests.
#pragma once

#include "bins.cuh"
#include "lists.cuh"
#include "scores.cuh"
#include "threshold.cuh"

constexpr int BATCH = 4;
static_assert(CAPACITY % (BATCH * THREADS) == 0);

struct Candidates {
  float4 stash[LOADS][THREADS];  // registers cannot be indexed
  uint2 listed[CAPACITY];        // a key and its column
  unsigned extremes[2];
  int count;

  __device__ void clear() {
    if (threadIdx.x == 0) count = extremes[0] = extremes[1] = 0;
  }

  // From a key that k values of the row reach, unless the sample errs by 3.5 standard deviations, to its largest.
  __device__ Range estimate(const float (&v)[HELD], Scores row, int k) {
    float share = __fdividef(k, row.length), top = value_of(LOWEST_KEY);
    bool dense = share > 0.1f;  // nearly every maximum of 16 would reach the threshold
#pragma unroll
    for (int n = 0; n < HELD; ++n)
      if (n % 4 == 0 || !dense) top = fmaxf(top, v[n]);
    float missed = __powf(1.f - share, (dense ? LOADS : HELD) * __fdividef(row.length, row.rounds() * ROUND));
    int wanted = safe_rank_of_maxima(THREADS, missed, 3.5f);

    unsigned key = key_of(top), least = __reduce_min_sync(FULL_WARP, key), most = __reduce_max_sync(FULL_WARP, key);
    if (threadIdx.x % 32 < 2) atomicMax(extremes + threadIdx.x % 32, threadIdx.x % 32 ? most : ~least);
    __syncthreads();
    least = ~extremes[0], most = extremes[1];
    // If most maxima are equal to the least, so are far too many values. Only the larger ones can be candidates.
    unsigned threshold = wanted > THREADS ? LOWEST_KEY + 1 : least + (wanted <= THREADS / 2 || least == LOWEST_KEY);
    for (unsigned high = most, middle = least == LOWEST_KEY ? threshold + 1 : 0; threshold < high && wanted <= THREADS; middle = 0) {
      middle = middle ? middle : high - (high - threshold) / 2;
      int reaching = __syncthreads_count(key >= middle);
      if (reaching < wanted) high = middle - 1;
      else threshold = middle;
      if (unsigned(reaching - wanted) <= min(wanted / 3, 24)) break;
    }
    return {threshold, max(most, threshold)};
  }

  // `held` has the first round's values, and `next` the second's. False if the candidates do not fit.
  __device__ bool list(float (&held)[HELD], float (&next)[HELD], Scores row, float threshold) {
    auto take = [&](int round, float (&v)[HELD]) {
      unsigned hits = 0;
#pragma unroll
      for (int n = 0; n < HELD; ++n) mark(hits, n, v[n] >= threshold);
#pragma unroll
      for (int n = 0; n < HELD; n += 4)
        if (hits >> n & 15) stash[n / 4][threadIdx.x] = {v[n], v[n + 1], v[n + 2], v[n + 3]};
      if (round + 2 < row.rounds()) row.read(round + 2, v);
      int slot = reserve(&count, __popc(hits));
      if (slot + __popc(hits) > CAPACITY) return;
      Columns columns = row.columns(round);
      columns.first = opaque(columns.first);
#pragma unroll 1
      while (hits) {
        unsigned n = take_highest(hits), column = columns(n);
        listed[slot++] = {key_of((&stash[n / 4][threadIdx.x].x)[n % 4]) & -(column < row.length), column};
      }
    };
#pragma unroll 1
    for (int round = 0; round < row.rounds(); round += 2) {
      take(round, held);
      if (round + 1 < row.rounds()) take(round + 1, next);
    }
    __syncthreads();
    return count <= CAPACITY;
  }

  // In the form that a Selector takes.
  template <class Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll 1
    for (int start = threadIdx.x / 32 * 32 * BATCH, end = count; start < end; start += BATCH * THREADS) {
      int first = start + threadIdx.x % 32;
      unsigned keys[BATCH];
#pragma unroll
      for (int n = 0; n < BATCH; ++n) keys[n] = listed[first + 32 * n].x & -(first + 32 * n < end);
      visit(keys, [&](int n) { return listed[first + 32 * n].y; });
    }
  }
};
