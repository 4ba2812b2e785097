// Reductions and scans. All lanes of a warp must call them together.
#pragma once

constexpr unsigned FULL_WARP = 0xffffffffu;

// Each of these works on runs of LANES neighbouring lanes, and every lane gets its run's result.
template <int LANES = 32, class Number>
__device__ inline Number warp_sum(Number value) {
  for (int step = LANES / 2; step; step /= 2) value += __shfl_xor_sync(FULL_WARP, value, step);
  return value;
}

template <int LANES = 32>
__device__ inline float2 warp_sum(float2 value) { return {warp_sum<LANES>(value.x), warp_sum<LANES>(value.y)}; }

template <int LANES = 32>
__device__ inline unsigned long long warp_max(unsigned long long value) {
  for (int step = 1; step < LANES; step *= 2) value = max(value, __shfl_xor_sync(FULL_WARP, value, step));
  return value;
}

template <int LANES = 32>
__device__ inline float warp_max(float value) {
  for (int step = LANES / 2; step; step /= 2) value = fmaxf(value, __shfl_xor_sync(FULL_WARP, value, step));
  return value;
}

// The sum over this lane and the earlier ones.
template <class Number>
__device__ inline Number inclusive_sum(Number value) {
  for (int step = 1; step < 32; step *= 2) {
    Number earlier = __shfl_up_sync(FULL_WARP, value, step);
    if (threadIdx.x % 32 >= step) value += earlier;
  }
  return value;
}

// The shuffle's own predicate saves a comparison in each step.
__device__ inline int inclusive_sum(int value) {
  for (int step = 1; step < 32; step *= 2)
    asm volatile("{.reg .pred p; .reg .b32 earlier; shfl.sync.up.b32 earlier|p, %0, %1, 0, -1; @p add.s32 %0, %0, earlier;}"
                 : "+r"(value) : "r"(step));
  return value;
}

__device__ inline int last_lane(bool wanted) { return 31 - __clz(__ballot_sync(FULL_WARP, wanted)); }

// For the second step of a block's reduction: lane l gets the value of warp l % BLOCK_WARPS, through shared memory.
// A barrier must come between two uses of one buffer.
template <int BLOCK_WARPS, class Value, class Slot>
__device__ inline Value across_warps(Value of_warp, Slot* buffer) {
  static_assert(sizeof(Value) <= sizeof(Slot));
  if (threadIdx.x % 32 == 0) *reinterpret_cast<Value*>(buffer + threadIdx.x / 32) = of_warp;
  __syncthreads();
  return *reinterpret_cast<Value*>(buffer + threadIdx.x % BLOCK_WARPS);
}
