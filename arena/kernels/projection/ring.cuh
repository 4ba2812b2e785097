// Stages in shared memory, which one thread fills through TMA and all warpgroups read in turn.
#pragma once

#include "mma.cuh"
#include "tma.cuh"

constexpr int DEPTH = 64, ROW_BYTES = 2 * DEPTH;  // of one copy
constexpr int WARPGROUPS = THREADS / 128 - 1;  // that multiply; the last one copies

// A stage has COPIES parts of HEIGHT rows. SHARERS blocks fill it together, so all their warpgroups must release it.
template <int STAGES, int HEIGHT, int SHARERS>
struct Ring {
  static constexpr int BYTES = STAGES * COPIES * HEIGHT * ROW_BYTES;
  unsigned memory, barriers;
  int stage = 0, parity = 0;

  __device__ unsigned full() const { return barriers + 16 * stage; }
  __device__ unsigned empty() const { return full() + 8; }
  __device__ unsigned at(int part, int row) const { return memory + ((stage * COPIES + part) * HEIGHT + row) * ROW_BYTES; }

  __device__ void open() const {
    if (threadIdx.x >= STAGES) return;
    mbarrier_init(full() + 16 * threadIdx.x, 1), mbarrier_init(empty() + 16 * threadIdx.x, WARPGROUPS * SHARERS);
    mbarrier_publish();
  }

  __device__ void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }

  // Streams `rows` rows of a matrix, from `first` on, through the stages.
  __device__ void fill(const TensorMap& matrix, int first, int rows, int columns, unsigned long long policy) {
    int own = blockIdx.x % SHARERS * rows / SHARERS;
#pragma unroll 1
    for (int column = 0; column < columns; column += COPIES * DEPTH, advance()) {
      mbarrier_wait(empty(), parity ^ 1);
      mbarrier_expect(full(), COPIES * rows * ROW_BYTES);
      for (int part = 0; part < COPIES; ++part) tma_copy<SHARERS>(at(part, own), matrix, first + own, column + part * DEPTH, full(), policy);
    }
  }

  __device__ void wait() const { mbarrier_wait(full(), parity); }

  __device__ void release() {
    int thread = threadIdx.x % 128;
    if (thread < SHARERS) mbarrier_arrive(empty(), SHARERS == 1 ? blockIdx.x % CLUSTER : thread);
    advance();
  }
};

// Of 64 rows of one ring's stage with the other's. It waits for the result, so that the stages can be released at once:
// the other warpgroups keep the tensor cores busy.
template <class States, class Weights>
__device__ void add_product(float (&z)[64], const States& states, int first_row, const Weights& weights) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int i = 0; i < 4 * COPIES; ++i) wgmma(z, states.at(i / 4, first_row) + i % 4 * 32, weights.at(i / 4, 0) + i % 4 * 32, true);
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  wgmma_wait(z);
}
