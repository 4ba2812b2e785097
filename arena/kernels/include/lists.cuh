// Lists in shared memory, which the threads of a block fill together, and the steps that choose their items.
#pragma once

#include "reduce.cuh"

// threadIdx.y is 0. It stops the compiler from joining the lanes of the warp first, which costs more than it saves.
__device__ inline int fetch_add(int* counter, int items) { return atomicAdd(counter + threadIdx.y, items); }

// Where this thread's items start, if few threads have any.
__device__ inline int reserve_alone(int* counter, int items) { return items ? fetch_add(counter, items) : 0; }

// Where this warp's items start.
__device__ inline int reserve_for_warp(int* counter, int items) {
  int total = __reduce_add_sync(FULL_WARP, items);
  return __shfl_sync(FULL_WARP, threadIdx.x % 32 ? 0 : fetch_add(counter, total), 0);
}

// Where this lane's items start.
__device__ inline int reserve(int* counter, int items) { return reserve_for_warp(counter, items) + inclusive_sum(items) - items; }

__device__ inline int lanes_before(unsigned lanes) { return __popc(lanes & ~(FULL_WARP << threadIdx.x % 32)); }

// Calls put(i, slot) for each of this lane's N items that is wanted.
template <int N, class Put>
__device__ inline void append(int* counter, const bool (&wanted)[N], Put put) {
  int items = 0;
  for (bool its : wanted) items += its;
  int next = reserve_for_warp(counter, items);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    unsigned lanes = __ballot_sync(FULL_WARP, wanted[i]);
    if (wanted[i]) put(i, next + lanes_before(lanes));
    next += __popc(lanes);
  }
}

// Clears the highest bit that is set, and returns its number.
__device__ inline int take_highest(unsigned& bits) {
  int highest = 31 - __clz(bits);
  bits ^= 1u << highest;
  return highest;
}

// One predicated instruction, where the compiler would take two.
__device__ inline void mark(unsigned& bits, int n, bool wanted) {
  asm("{.reg .pred p; setp.ne.u32 p, %1, 0; @p or.b32 %0, %0, %2;}" : "+r"(bits) : "r"(unsigned(wanted)), "r"(1u << n));
}

// By selection, since registers cannot be indexed.
template <int COUNT, int STRIDE = 1, class Value>
__device__ inline Value pick(const Value* values, unsigned n) {
  if constexpr (COUNT == 1) return values[0];
  else {
    Value even = pick<(COUNT + 1) / 2, 2 * STRIDE>(values, n / 2), odd = pick<COUNT / 2, 2 * STRIDE>(values + STRIDE, n / 2);
    return n & 1 ? odd : even;
  }
}
