// Projection and sampling in one pass over the weights.
//
// Persistent blocks take tiles of 128 tokens in turn. One warp keeps a ring of stages filled through
// TMA. Each warpgroup multiplies 64 hidden states by the tile, and samples from its accumulators.
// The blocks of a cluster each fetch a part of the hidden states for all.
//
// The launcher defines THREADS, ROWS (hidden states to fetch), CLUSTER, STAGES, COPIES (for a stage), GREEDY and LOGITS.

#include "tma.cuh"
#include "draw.cuh"

constexpr int TILE = 128, DEPTH = 64, ROW_BYTES = 2 * DEPTH;
constexpr int WARPGROUPS = THREADS / 128;
constexpr int WEIGHT_BYTES = TILE * ROW_BYTES, COPY_BYTES = WEIGHT_BYTES + WARPGROUPS * 64 * ROW_BYTES;

struct Ring {
  unsigned memory, barriers;
  int stage = 0, parity = 0;

  __device__ unsigned full() const { return barriers + 16 * stage; }
  __device__ unsigned empty() const { return full() + 8; }
  __device__ unsigned weights(int part) const { return memory + (stage * COPIES + part) * COPY_BYTES; }
  __device__ unsigned states(int part, int row) const { return weights(part) + WEIGHT_BYTES + row * ROW_BYTES; }

  __device__ void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

__device__ void release(unsigned barrier) {
  if (threadIdx.x % 128 < CLUSTER) mbarrier_arrive(barrier, threadIdx.x % 128);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER, 1, 1)
    project_and_sample(const __grid_constant__ TensorMap weights, const __grid_constant__ TensorMap states,
                       long long width, long long vocab_size, long long batch_size,
                       long long num_samples, const float* temperature, unsigned long long seed,
                       const unsigned long long* device_seed, long long first_id, unsigned long long* bids,
                       float* logits, long long decode) {
  extern __shared__ char memory[];
  __shared__ unsigned long long barriers[2 * STAGES];
  Ring ring = {shared_address(memory) + 1023 & ~1023u, shared_address(barriers)};
  if (threadIdx.x < STAGES) {
    mbarrier_init(ring.full() + 16 * threadIdx.x, 1), mbarrier_init(ring.empty() + 16 * threadIdx.x, WARPGROUPS * CLUSTER);
    mbarrier_publish();
  }
  cluster_barrier();

  // The blocks of a cluster take equally many tiles, even if the last lies past the vocabulary.
  int rank = blockIdx.x % CLUSTER, end = vocab_size + rank * TILE, columns = width;
  if (threadIdx.x == 128 * WARPGROUPS) {
    unsigned long long once, often;
    asm("createpolicy.fractional.L2::evict_first.b64 %0; createpolicy.fractional.L2::evict_normal.b64 %1;" : "=l"(once), "=l"(often));
    for (int token = blockIdx.x * TILE; token < end; token += gridDim.x * TILE)
      for (int column = 0; column < columns; column += COPIES * DEPTH, ring.advance()) {
        mbarrier_wait(ring.empty(), ring.parity ^ 1);
        mbarrier_expect(ring.full(), COPIES * (WEIGHT_BYTES + ROWS * ROW_BYTES));
        for (int part = 0; part < COPIES; ++part) tma_copy<1>(ring.weights(part), weights, token, column + part * DEPTH, ring.full(), once);
        for (int part = 0, row = rank * ROWS / CLUSTER; part < COPIES; ++part)
          tma_copy<CLUSTER>(ring.states(part, row), states, row, column + part * DEPTH, ring.full(), often);
      }
  } else if (threadIdx.x < 128 * WARPGROUPS) {
    Draws draws = {bids, int(batch_size), int(num_samples), LOG2_E / *temperature, device_seed ? *device_seed : seed};
    int warp_row = threadIdx.x / 32 * 16, row = warp_row + threadIdx.x % 32 / 4;
    for (int token = blockIdx.x * TILE; token < end; token += gridDim.x * TILE) {
      float z[64];
      unsigned previous = 0;
      for (int column = 0; column < columns; column += COPIES * DEPTH, ring.advance()) {
        mbarrier_wait(ring.full(), ring.parity);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int i = 0; i < 4 * COPIES; ++i)
          wgmma(z, ring.states(i / 4, threadIdx.x / 128 * 64) + i % 4 * 32, ring.weights(i / 4) + i % 4 * 32, column + i);
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
        if (column) release(previous);
        previous = ring.empty();
      }
      wgmma_wait(z);
      release(previous);
      if (warp_row >= batch_size) continue;
      int first = token + threadIdx.x % 4 * 2, left = vocab_size - first;
#pragma unroll
      for (int i = 0; i < 64 * LOGITS; ++i)
        if (row + i / 32 * 8 < batch_size && distance(i % 32) < left)
          logits[(row + i / 32 * 8) * vocab_size + first + distance(i % 32)] = logit(z, i / 32, i % 32);
      draws.from(z, row, first_id + first, left);
    }
  }

  __threadfence();
  cluster_barrier();
  if (decode) decode_bids(bids, batch_size * num_samples);
}
