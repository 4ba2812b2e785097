// Loads and addresses.
#pragma once

__device__ inline unsigned shared_address(const void* shared) { return __cvta_generic_to_shared(shared); }

__device__ inline void prefetch_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Four floats if index < end, or else four of `filler`. Predicated, not branched, so that many are in flight together.
__device__ inline float4 load_four(const float* address, unsigned index, unsigned end, float filler) {
  float4 v = {filler, filler, filler, filler};
  asm volatile("{.reg .pred p; setp.lt.u32 p, %5, %6; @p ld.global.nc.v4.f32 {%0,%1,%2,%3}, [%4];}"
               : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w) : "l"(address), "r"(index), "r"(end));
  return v;
}

// The same for two words.
__device__ inline uint2 load_two(const void* address, unsigned index, unsigned end, unsigned filler) {
  uint2 v = {filler, filler};
  asm volatile("{.reg .pred p; setp.lt.u32 p, %3, %4; @p ld.global.nc.v2.b32 {%0,%1}, [%2];}"
               : "+r"(v.x), "+r"(v.y) : "l"(address), "r"(index), "r"(end));
  return v;
}
