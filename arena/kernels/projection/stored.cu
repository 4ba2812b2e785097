// The draws of kernel.cu, from logits in memory. A warp takes 16 rows of a tile, laid out as wgmma leaves them.
//
// The launcher defines GREEDY.

#include "draw.cuh"

extern "C" __global__ void __launch_bounds__(256, 2)
    sample_stored(long long vocab_size, long long batch_size, long long num_samples, const float* temperature,
                  unsigned long long seed, const unsigned long long* device_seed, long long first_id,
                  unsigned long long* bids, const float* logits, long long decode) {
  Draws draws = {bids, int(batch_size), int(num_samples), LOG2_E / *temperature, device_seed ? *device_seed : seed};
  long long tiles = (vocab_size + 127) / 128, tasks = tiles * ((batch_size + 15) / 16);
  // From the last rows back, since those are still in L2.
  for (long long task = tasks - 1 - (blockIdx.x * 8 + threadIdx.x / 32); task >= 0; task -= gridDim.x * 8) {
    int row = task / tiles * 16 + threadIdx.x % 32 / 4, first = task % tiles * 128 + threadIdx.x % 4 * 2, left = vocab_size - first;
    float z[64];
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      const float* own = logits + min(row + i / 32 * 8ll, batch_size - 1) * vocab_size + first;
      logit(z, i / 32, i % 32) = distance(i % 32) < left ? __ldg(own + distance(i % 32)) : 0.f;
    }
    draws.from(z, row, first_id + first, left);
  }
  __threadfence();
  __syncthreads();
  if (decode) decode_bids(bids, batch_size * num_samples);
}
