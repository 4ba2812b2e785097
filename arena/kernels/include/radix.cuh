// Radix selection within a block: narrowing a range of keys to the one that holds a rank, ten bits at a time.
#pragma once

#include "histogram.cuh"

// Both ends are included.
template <class Key>
struct __align__(8) KeyRange {
  Key low, high;

  __device__ static KeyRange empty() { return {~Key(0), 0}; }
  __device__ void add(Key key) { low = min(low, key), high = max(high, key); }
  __device__ bool has(Key key) const { return key - low <= high - low; }

  // Of its up to 1,024 equal bins.
  __device__ int shift() const { return max(sizeof(Key) == 4 ? 22 - __clz(high - low) : 54 - __clzll(high - low), 0); }
};

// One pass over a clear histogram. for_each(count) calls count(key, weight) on this thread's keys. The range becomes the
// bin in which the weights reach `rank`, from the largest key down, and `rank` what is left of it there.
// Returns whether the whole bin is within the rank, so that its low end is an exact cut.
template <class Key, class ForEach>
__device__ inline bool radix_pass(KeyRange<Key>& range, int& rank, Histogram& histogram, ForEach for_each) {
  int shift = range.shift();
  for_each([&](Key key, int weight) {
    if (range.has(key)) histogram.add(key - range.low >> shift, weight);
  });
  __syncthreads();
  int bin = histogram.find(rank);
  range.low += Key(bin) << shift, range.high = range.low + min((Key(1) << shift) - 1, range.high - range.low);
  return rank >= histogram.fine[bin];
}
