// Two ways to cut a range of keys into bins. In both, the outer bins take all that lies beyond the others.
#pragma once

#include "radix.cuh"

constexpr int BIN_BITS = CLUSTER <= 2 ? 10 : CLUSTER == 4 && LOADS > 1 ? 9 : 8;
constexpr unsigned BINS = 1 << BIN_BITS;  // each block sends them to all
constexpr unsigned ZERO_KEY = 0x80000000u;

using Range = KeyRange<unsigned>;  // where the cut lies, or is likely to

struct EvenBins {
  unsigned low;
  int shift;

  __device__ EvenBins(Range range) : low(range.low), shift(max(32 - BIN_BITS - __clz(range.high - low), 0)) {
    shift += (range.high - low) >> shift == BINS - 1;
  }

  __device__ unsigned of(unsigned key) const { return min((key - low) >> shift, BINS - 1); }

  __device__ Range keys_in(unsigned bin) const {
    unsigned first = low + (bin << shift);
    return {first, bin == BINS - 1 ? ~0u : first + min((1u << shift) - 1, ~first)};
  }
};

// Around 0, even bins would nearly all go to tiny floats. These give each sign the 8 octaves below the largest value.
struct SignedBins {
  static constexpr unsigned OCTAVES = 8 << 23, HALF = BINS / 2, STEP = OCTAVES / HALF;
  unsigned low, least;  // `least` is the bits of a positive float

  __device__ static bool suit(Range range) { return range.low < ZERO_KEY - 1 && range.high > ZERO_KEY + OCTAVES; }

  __device__ SignedBins(Range range) : low(range.low), least(range.high - ZERO_KEY - OCTAVES) {}

  __device__ unsigned of(unsigned key) const {
    unsigned magnitude = max(key, ~key) - ZERO_KEY, steps = min((max(magnitude, least) - least) / STEP, HALF - 1);
    return key >= ZERO_KEY ? HALF + steps : HALF - 1 - steps;
  }

  __device__ Range keys_in(unsigned bin) const {
    unsigned steps = bin >= HALF ? bin - HALF : HALF - 1 - bin, start = ZERO_KEY + least + steps * STEP;
    Range positive = {steps ? start : ZERO_KEY, steps == HALF - 1 ? ~0u : start + STEP - 1};
    return bin >= HALF ? positive : Range{max(~positive.high, low), ~positive.low};
  }
};
