// Projection and sampling in one launch and one pass over the weights.
//
// Persistent blocks take tiles of 128 tokens in turn. Each warpgroup multiplies one or two slabs of 64 hidden states by
// the tile, and samples from its accumulators. The weights have a ring of their own, and a deeper one, since they come from
// memory and the states from L2. The blocks of a cluster each fetch a part of the states for all. A batch of over ROWS is
// cut into chunks. Neighbouring clusters take those at the same pace, and so meet the same weights in L2.
//
// The launcher defines THREADS, ROWS (states to fetch), SLABS, CHUNKS, CLUSTER, WEIGHT_STAGES, STATE_STAGES,
// COPIES (for a stage), GREEDY, LOGITS and ONE_SAMPLE (which frees registers).

#include "ring.cuh"
#include "draw.cuh"

constexpr int TILE = 128, SLAB = 64, OWN_SLABS = (SLABS + WARPGROUPS - 1) / WARPGROUPS;

// Calls visit(the tile's first token, the chunk's first row) for each task of this block. The last tile of a cluster may lie
// past the vocabulary. TMA is slow to fill rows past the batch, so the last chunk overlaps the one before, and repeats its pairs.
template <class Visit>
__device__ void for_each_task(int vocab_size, int batch_size, Visit visit) {
  for (int task = blockIdx.x / CLUSTER; task / CHUNKS * CLUSTER * TILE < vocab_size; task += gridDim.x / CLUSTER) {
    int first_row = CHUNKS == 1 ? 0 : min(task % CHUNKS * ROWS, (batch_size + 15 & -16) - ROWS);
    visit((task / CHUNKS * CLUSTER + blockIdx.x % CLUSTER) * TILE, first_row);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER, 1, 1)
    project_and_sample(const __grid_constant__ TensorMap weight_map, const __grid_constant__ TensorMap state_map, int width,
                       int vocab_size, int batch_size, int num_samples, const float* temperature, unsigned long long seed,
                       const unsigned long long* device_seed, long long first_id, unsigned long long* pairs,
                       unsigned long long* samples, float* logits, bool decode) {
  extern __shared__ char memory[];
  __shared__ unsigned long long barriers[WEIGHT_STAGES + STATE_STAGES][2];
  Ring<WEIGHT_STAGES, TILE, 1> weights = {shared_address(memory) + 1023 & ~1023u, shared_address(barriers)};
  Ring<STATE_STAGES, SLABS * SLAB, CLUSTER> states = {weights.memory + weights.BYTES, shared_address(barriers[WEIGHT_STAGES])};
  weights.open(), states.open();
  cluster_barrier();

  int warpgroup = __shfl_sync(FULL_WARP, threadIdx.x / 128, 0);  // so that the compiler knows that all lanes agree
  if (warpgroup == WARPGROUPS) {
    if (WARPGROUPS > 2) asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");  // the others need its registers
    unsigned long long once, often;
    asm("createpolicy.fractional.L2::evict_first.b64 %0; createpolicy.fractional.L2::evict_normal.b64 %1;" : "=l"(once), "=l"(often));
    for_each_task(vocab_size, batch_size, [&](int token, int first_row) {
      if (threadIdx.x % 128 == 0) weights.fill(weight_map, token, TILE, width, CHUNKS == 1 ? once : often);
      if (threadIdx.x % 128 == 32) states.fill(state_map, first_row, ROWS, width, often);
    });
  } else {
    if (WARPGROUPS > 2) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(WARPGROUPS == 4 ? 112 : 160));
    Draws draws = {pairs, batch_size, ONE_SAMPLE ? 1 : num_samples, scale_of(*temperature), device_seed ? *device_seed : seed};
    auto slab = [&](int own) { return own * WARPGROUPS + warpgroup; };
    for_each_task(vocab_size, batch_size, [&](int token, int first_row) {
      float z[OWN_SLABS][64] = {};
      for (int column = 0; column < width; column += COPIES * DEPTH) {
        weights.wait(), states.wait();
#pragma unroll
        for (int own = 0; own < OWN_SLABS; ++own)
          if (own == 0 || slab(own) < SLABS) add_product(z[own], states, slab(own) * SLAB, weights);
        states.release(), weights.release();
      }
#pragma unroll
      for (int own = 0; own < OWN_SLABS; ++own) {
        int warp_row = first_row + slab(own) * SLAB + threadIdx.x % 128 / 32 * 16, row = warp_row + threadIdx.x % 32 / 4;
        int first = token + threadIdx.x % 4 * 2, left = vocab_size - first;
        if (slab(own) >= SLABS || warp_row >= batch_size) break;
#pragma unroll
        for (int i = 0; i < 64 * LOGITS; ++i)
          if (row + i / 32 * 8 < batch_size && distance(i % 32) < left)
            logits[(row + i / 32 * 8ll) * vocab_size + first + distance(i % 32)] = logit(z[own], i / 32, i % 32);
        draws.from(z[own], row, first_id + first, left);
      }
    });
  }

  __threadfence();
  cluster_barrier();
  hand_over(pairs, 1ll * batch_size * num_samples, samples, decode);
}
