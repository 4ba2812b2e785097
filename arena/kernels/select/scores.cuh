// How the threads of a cluster divide a row.
#pragma once

#include "opaque.cuh"
#include "row.cuh"

constexpr int HELD = 4 * LOADS;                  // values for a thread in one round
constexpr int ROUND = HELD * THREADS * CLUSTER;  // values
constexpr int SPAN = 128 * CLUSTER;              // columns, which one load of one warp in each block covers
constexpr unsigned LOWEST_KEY = 0x007fffffu;     // of -inf. A key of 0 stands for nothing

// The columns of a thread's values in one round.
struct Columns {
  unsigned first, between_loads;

  __device__ unsigned operator()(unsigned n) const { return first + n / 4 * between_loads + n % 4; }
};

// Blocks take the lines of a span in turn, and rounds take the spans. Both orders are rotated by a hash, so that a
// block's first round is a fair sample of the row even if its large values are bunched or periodic.
struct Scores {
  const unsigned* values;
  long long step;
  unsigned length;

  __device__ unsigned rounds() const { return SHORT ? 1 : (length + ROUND - 1) / ROUND; }

  __device__ Columns columns(unsigned round) const {
    unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    unsigned span = round + __umulhi(warp * 0x9E3779B9u, rounds());
    if (span >= rounds()) span -= rounds();
    unsigned line = lane / 8 * CLUSTER + (blockIdx.x + __umulhi(warp * 0x6A09E667u, CLUSTER)) % CLUSTER;
    return {opaque(warp * rounds() * SPAN + line * 32 + lane % 8 * 4) + span * SPAN, rounds() * (ROUND / LOADS)};
  }

  // NaN, which reaches no threshold, past the end. With ALIGNED, a load that straddles the end is whole.
  __device__ void read(unsigned round, float (&v)[HELD]) const {
    Columns column = columns(round);
#pragma unroll
    for (int n = 0; n < HELD; n += 4) {
      float nan = __int_as_float(0x7fffffff);
      if (ALIGNED) {
        float4 four = Row<FLOAT32, true>{values, length}.four_at(column.first, n / 4 * column.between_loads, nan);
        memcpy(v + n, &four, sizeof(four));
      } else {
        for (int i = 0; i < 4; ++i) v[n + i] = column(n + i) < length ? __uint_as_float(__ldg(values + column(n + i) * step)) : nan;
      }
    }
  }

  // The eight lanes of a line take half a line of each load.
  __device__ void prefetch(unsigned round) const {
    Columns column = columns(round);
    unsigned lane = threadIdx.x % 8, first = column(lane / 2 * 4) - 4 * lane + lane % 2 * 16;
    if (ALIGNED && round < rounds() && lane / 2 < LOADS && first < length) prefetch_l2(values + first);
  }

  __device__ void to_keys(unsigned round, const float (&v)[HELD], unsigned (&keys)[HELD]) const {
#pragma unroll
    for (int n = 0; n < HELD; ++n) keys[n] = key_of(v[n]);
    Columns column = columns(round);
    if (column(HELD - 1) < length) return;
#pragma unroll
    for (int n = 0; n < HELD; ++n) keys[n] &= -(column(n) < length);
  }

  // This block's share of the row, in the form that a Selector takes.
  template <class Visit>
  __device__ void operator()(Visit visit) const {
    float v[HELD];
    read(0, v);
#pragma unroll 1
    for (unsigned round = 0; round < rounds(); ++round) {
      unsigned keys[HELD];
      to_keys(round, v, keys);
      if (round + 1 < rounds()) read(round + 1, v);
      visit(keys, columns(round));
    }
  }
};
