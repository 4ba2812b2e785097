// Values whose origin the compiler forgets. It would else work them out anew at each use, from the numbers of the block
// and the thread, and in a block of 16 warps every instruction costs up to 8 cycles.
#pragma once

#include "memory.cuh"
#include "reduce.cuh"

__device__ inline unsigned opaque(unsigned value) {
  asm("" : "+r"(value));
  return value;
}

template <class T>
__device__ inline T* opaque_global(T* pointer) {
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// The assembler sees through those two, but not through a shuffle. For a whole warp that agrees on the value.
__device__ inline unsigned opaque_uniform(unsigned value) { return __shfl_sync(FULL_WARP, value + threadIdx.x % 32, 0); }

template <class T>
__device__ inline T& opaque_shared(T& shared) {
  return *static_cast<T*>(__cvta_shared_to_generic(opaque_uniform(shared_address(&shared)) & -unsigned(alignof(T))));
}
