// Hopper's copy engine (TMA) and tensor cores (wgmma). Addresses come from shared_address.
#pragma once

#include "mbarrier.cuh"

struct __align__(64) TensorMap {
  char opaque[128];
};

// Copies a box, with zeros past the matrix's edges, to the same place in the first BLOCKS blocks or only in this one.
template <int BLOCKS>
__device__ inline void tma_copy(unsigned to, const TensorMap& map, int row, int column, unsigned barrier, unsigned long long policy) {
  if (BLOCKS == 1)
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(barrier), "l"(policy) : "memory");
  else
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint"
        " [%0], [%1, {%2, %3}], [%4], %5, %6;" ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(barrier),
        "h"((unsigned short)((1 << BLOCKS) - 1)), "l"(policy) : "memory");
}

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
