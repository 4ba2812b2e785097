// Radix selection by one block, over whatever a `for_each(visit)` enumerates.

constexpr unsigned WARP = 0xffffffffu;
constexpr unsigned BINS = 1024;

// Unsigned keys in the order of the floats, with -0 equal to +0.
__device__ unsigned key_of(float value) {
  unsigned bits = __float_as_uint(__fadd_rn(value, 0.f));
  return bits ^ (int(bits) >> 31 | 0x80000000u);
}

__device__ float value_of(unsigned key) { return __uint_as_float(key ^ (int(~key) >> 31 | 0x80000000u)); }

// The keys from low to high hold the cut. There are `count` of them, of which `wanted` belong to the result.
struct Range {
  unsigned low, high;
  int wanted, count;
};

// With a total for each 32 bins, so that every warp can search them by itself.
struct Histogram {
  int coarse[32], fine[BINS];

  __device__ void clear() {
    if (threadIdx.x < 32) coarse[threadIdx.x] = 0;
    for (int bin = threadIdx.x; bin < BINS; bin += THREADS) fine[bin] = 0;
  }

  __device__ static int search(const int* counts, Range& range) {
    int lane = threadIdx.x % 32, own = counts[lane], from_here = own;
    for (int step = 1; step < 32; step *= 2) {
      int later = __shfl_down_sync(WARP, from_here, step);
      if (lane + step < 32) from_here += later;
    }
    int found = 31 - __clz(__ballot_sync(WARP, from_here >= range.wanted) | 1);
    range.wanted -= __shfl_sync(WARP, from_here - own, found), range.count = __shfl_sync(WARP, own, found);
    return found;
  }
};

// Three histograms take turns, so that one barrier a pass is enough. The first must start clear.
struct Selector {
  Histogram* histograms;
  int turn = 0;

  // Narrows the range to one bin of 2^shift keys. The last bin takes all that lie above the others.
  template <class ForEach>
  __device__ void narrow(Range& range, int shift, ForEach for_each) {
    Histogram& histogram = histograms[turn];
    turn = turn == 2 ? 0 : turn + 1;
    histograms[turn].clear();
    for_each([&](unsigned key, int) {
      if (key - range.low > range.high - range.low) return;
      unsigned bin = min((key - range.low) >> shift, BINS - 1);
      atomicAdd(&histogram.coarse[bin / 32], 1), atomicAdd(&histogram.fine[bin], 1);
    });
    __syncthreads();
    unsigned bin = 32 * Histogram::search(histogram.coarse, range);
    bin += Histogram::search(histogram.fine + bin, range);
    range.low += bin << shift;
    if (bin < BINS - 1) range.high = range.low + min(range.high - range.low, (1u << shift) - 1);
  }

  // Writes the columns of the k largest keys, which are all at least `low`. `taken` is two counters at zero.
  template <class ForEach>
  __device__ void select(int k, unsigned low, int shift, ForEach for_each, int* taken, int* indices) {
    Range range = {low, ~0u, k, -1};
#pragma unroll 1
    for (; range.count != range.wanted && range.low != range.high; shift = max(22 - __clz(range.high - range.low), 0))
      narrow(range, shift, for_each);
    for_each([&](unsigned key, int column) {
      if (key < range.low) return;
      if (key > range.high) {
        indices[atomicAdd(&taken[0], 1)] = column;
      } else if (int slot = atomicAdd(&taken[1], 1); slot < range.wanted) {
        indices[k - 1 - slot] = column;
      }
    });
  }
};
