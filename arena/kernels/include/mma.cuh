// The tensor cores. wgmma needs Hopper.
#pragma once

#include "numeric.cuh"

#define MMA(type)                                                                                                                  \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))

// c += a b, for a warp's fragments of 16 x 16 and 16 x 8.
template <int FORMAT>
__device__ inline void mma(float (&c)[4], uint4 a, unsigned b0, unsigned b1) {
  if (FORMAT == FLOAT16) MMA("f16");
  else MMA("bf16");
}

#undef MMA

// Rows of 128 swizzled bytes, in groups of eight that lie 1024 bytes apart.
__device__ inline unsigned long long wgmma_operand(unsigned address) { return 1ull << 62 | 64ull << 32 | 1 << 16 | (address & 0x3ffff) >> 4; }

#define FOUR(i) "+f"(z[i]), "+f"(z[i + 1]), "+f"(z[i + 2]), "+f"(z[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)

// Starts z = a b^T, or z += a b^T, for a of 64 x 16 and b of 128 x 16.
__device__ inline void wgmma(float (&z)[64], unsigned a, unsigned b, bool add) {
  asm volatile(
      "{.reg .pred add; setp.ne.b32 add, %66, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {"
      "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,"
      "%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,"
      "%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
      "}, %64, %65, add, 1, 1, 0, 0;}"
      : SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48)
      : "l"(wgmma_operand(a)), "l"(wgmma_operand(b)), "r"(int(add)));
}

__device__ inline void wgmma_wait(float (&z)[64]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48)::"memory");
}

#undef FOUR
#undef SIXTEEN
