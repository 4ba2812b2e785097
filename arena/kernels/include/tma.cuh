// Hopper's copy engine (TMA). Addresses come from shared_address.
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
