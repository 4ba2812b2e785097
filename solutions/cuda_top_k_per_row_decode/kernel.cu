// Exact top-k in one launch and, nearly always, one pass over the row.
//
// Every block of a row's cluster takes the same sample of it, and so finds the same threshold,
// which a little more than k values are likely to reach. The blocks stream the row and leave those
// candidates with the first block, which selects among them. If they prove too few or too many, it
// selects from the whole row instead. Only the blocks of one cluster wait for each other, and the
// card runs those together.
//
// The launcher defines THREADS, CLUSTER, CAPACITY, LOADS (of 16 bytes, in flight for a thread) and ALIGNED.

#include "radix.cuh"

constexpr int SAMPLES = 1024;              // each is the maximum of four neighbours
constexpr int SEGMENT = CAPACITY / CLUSTER;  // of the candidates, for each block
constexpr int STRIDE = 4 * THREADS * CLUSTER;  // between a thread's loads

struct Row {
  const float* values;
  long long step;

  __device__ float at(int column) const { return __ldg(values + column * step); }

  // NaN, which reaches no threshold, from `size` on.
  __device__ float4 four_at(int column, int size) const {
    float nan = __int_as_float(0x7fffffff);
    auto one = [&](int i) { return column + i < size ? at(column + i) : nan; };
    if (!ALIGNED) return {one(0), one(1), one(2), one(3)};
    float4 v = {nan, nan, nan, nan};
    asm volatile("{.reg .pred p; setp.lt.s32 p, %5, %6; @p ld.global.nc.v4.f32 {%0,%1,%2,%3}, [%4];}"
                 : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w)
                 : "l"(values + column), "r"(column), "r"(size));
    return v;
  }
};

#if CLUSTER > 1
__device__ void announce_start() { asm volatile("barrier.cluster.arrive.relaxed.aligned;"); }
__device__ void await_cluster() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }
__device__ void cluster_barrier() { asm volatile("barrier.cluster.arrive.aligned;" ::: "memory"); await_cluster(); }

__device__ unsigned in_first_block(const void* shared) {
  unsigned mapped = __cvta_generic_to_shared(shared);
  asm("mapa.shared::cluster.u32 %0, %0, 0;" : "+r"(mapped));
  return mapped;
}

__device__ void post(unsigned to, int a, int b) { asm volatile("st.shared::cluster.v2.b32 [%0], {%1, %2};" ::"r"(to), "r"(a), "r"(b)); }
#else
__device__ void announce_start() {}
__device__ void await_cluster() {}
__device__ void cluster_barrier() { asm volatile("bar.sync 0;" ::: "memory"); }
__device__ unsigned in_first_block(const void* shared) { return __cvta_generic_to_shared(shared); }
__device__ void post(unsigned to, int a, int b) { asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(to), "r"(a), "r"(b)); }
#endif

constexpr unsigned LOWEST_KEY = 0x007fffffu;  // of -inf

// A key that k values reach unless the sample errs by four standard deviations.
__device__ unsigned threshold(Row row, int length, int k, Selector& selector) {
  float missed = 1.f - __fdividef(k, length), expected = SAMPLES * (1.f - missed * missed * missed * missed);
  Range range = {0, ~0u, int(expected + 4.f * sqrtf(expected) + 5.f), 0};
  if (length < 4 * SAMPLES || range.wanted > SAMPLES) return LOWEST_KEY;
  unsigned keys[SAMPLES / THREADS];
#pragma unroll
  for (int i = 0; i < SAMPLES / THREADS; ++i) {
    float4 v = row.four_at(int(1ll * (i * THREADS + threadIdx.x) * (length / 4) / SAMPLES) * 4, length);
    keys[i] = key_of(fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w)));
  }
#pragma unroll 1
  for (int shift = 22; shift > 2; shift -= 10)
    selector.narrow(range, shift, [&](auto visit) {
      for (unsigned key : keys) visit(key, 0);
    });
  return max(range.low, LOWEST_KEY);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
#if CLUSTER > 1
    __cluster_dims__(CLUSTER, 1, 1)
#endif
        select_top_k(const float* logits, long long row_stride, long long column_stride, long long columns,
                     const int* seq_lens, long long next_n, long long top_k, int* indices) {
  extern __shared__ int2 candidates[];  // a value's bits, and its column
  __shared__ Histogram histograms[3];
  __shared__ int2 posted[CLUSTER];
  __shared__ int found, taken[2];
  int index = blockIdx.x / CLUSTER, rank = blockIdx.x % CLUSTER, lane = threadIdx.x % 32, k = top_k, steps = next_n;
  Row row = {logits + index * row_stride, column_stride};
  indices += index * top_k;
  int length = __ldg(seq_lens + index / steps);

  // Warps of all blocks take turns, so that a run of large values fills no one segment.
  // The first loads start before the length is known.
  int first = (threadIdx.x / 32 * CLUSTER + rank) * 128 + lane * 4;
  float4 loaded[LOADS];
#pragma unroll
  for (int i = 0; i < LOADS; ++i) loaded[i] = row.four_at(first + i * STRIDE, columns);
  histograms[0].clear();
  if (threadIdx.x == 0) found = taken[0] = taken[1] = 0;
  __syncthreads();
  length = min(max(length - steps + index % steps + 1, 0), int(columns));
  if (length <= k) {
    for (int i = rank * THREADS + threadIdx.x; i < k; i += CLUSTER * THREADS) indices[i] = i < length ? i : -1;
    return;
  }
  announce_start();
  Selector selector = {histograms};
  unsigned low = threshold(row, length, k, selector);
  float bar = value_of(low);
  await_cluster();

  unsigned segment = in_first_block(candidates + rank * SEGMENT);
#pragma unroll 1
  for (; first - lane * 4 < length; first += LOADS * STRIDE) {
    auto for_each_hit = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < LOADS; ++i) {
        float four[] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
#pragma unroll
        for (int j = 0; j < 4; ++j)
          if (four[j] >= bar) visit(four[j], first + i * STRIDE + j);
      }
    };
    if (first + (LOADS - 1) * STRIDE + 4 > length) {
      float nan = __int_as_float(0x7fffffff);
#pragma unroll
      for (int i = 0; i < LOADS; ++i) {
        int left = length - first - i * STRIDE;
        float4 v = loaded[i];
        loaded[i] = {left > 0 ? v.x : nan, left > 1 ? v.y : nan, left > 2 ? v.z : nan, left > 3 ? v.w : nan};
      }
    }
    int hits = 0;
    for_each_hit([&](float, int) { ++hits; });
    int slot = atomicAdd(&found, hits);
    unsigned to = segment + 8 * slot;
    if (slot + hits <= SEGMENT) for_each_hit([&](float value, int column) { post(to, __float_as_int(value), column), to += 8; });
#pragma unroll
    for (int i = 0; i < LOADS; ++i) loaded[i] = row.four_at(first + (LOADS + i) * STRIDE, length);
  }
  __syncthreads();
  if (threadIdx.x == 0) post(in_first_block(&posted[rank]), found, 0);
  cluster_barrier();
  if (rank) return;

  int count = lane < CLUSTER ? posted[lane].x : 0;
  if (__reduce_add_sync(WARP, count) >= k && __all_sync(WARP, count <= SEGMENT)) {
    constexpr int READERS = THREADS / CLUSTER;  // of each segment
    const int2* own = candidates + threadIdx.x / READERS * SEGMENT;
    count = posted[threadIdx.x / READERS].x;
    // The first bins span four octaves above the threshold.
    selector.select(k, low, low == LOWEST_KEY ? 22 : 15, [&](auto visit) {
#pragma unroll 2
      for (int i = threadIdx.x % READERS; i < count; i += READERS) visit(key_of(__int_as_float(own[i].x)), own[i].y);
    }, taken, indices);
  } else {
    selector.select(k, 0, 22, [&](auto visit) {
#pragma unroll 4
      for (int column = threadIdx.x; column < length; column += THREADS) visit(key_of(row.at(column)), column);
    }, taken, indices);
  }
}
