// Sampling from accumulators. A thread holds 32 logits of each of two rows. It draws one of them
// by inverse CDF, and scores it by their log-sum-exp plus one Gumbel. The best score is an exact draw.
#pragma once

#include "argmax.cuh"

// The n-th of a thread's logits in row h, and its token's distance from the thread's first.
__device__ float& logit(float (&z)[64], int h, int n) { return z[n / 2 * 4 + 2 * h + n % 2]; }
__device__ int distance(int n) { return n / 2 * 8 + n % 2; }

struct Draws {
  unsigned long long* pairs;
  int batch_size, num_samples;
  float scale;  // log2(e) / temperature
  unsigned long long seed;

  // The thread's rows are `row` and row + 8. `token` is the global id of its first, and `left` ids from there on exist.
  __device__ void from(float (&z)[64], int row, unsigned token, int left) const {
    float top[2], total[2] = {};
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      if (left <= distance(31)) {
#pragma unroll
        for (int n = 0; n < 32; ++n)
          if (distance(n) >= left) logit(z, h, n) = -3e38f;
      }
      top[h] = logit(z, h, 0);
#pragma unroll
      for (int n = 1; n < 32; ++n) top[h] = fmaxf(top[h], logit(z, h, n));
#pragma unroll
      for (int n = 0; n < 32 && !GREEDY; ++n) logit(z, h, n) = total[h] += fast_exp2((logit(z, h, n) - top[h]) * scale);
    }
#pragma unroll 1
    for (int sample = 0; sample < num_samples; ++sample) {
      uint4 words = philox({token, unsigned(row), unsigned(sample), 0}, seed);
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        // The first running sum to reach a positive target has a weight of its own.
        float target = GREEDY ? top[h] : (((h ? words.z : words.x) >> 8) + 1) * 0x1p-24f * total[h];
        int chosen = 0;
#pragma unroll
        for (int n = 31; n >= 0; --n)
          if (logit(z, h, n) >= target) chosen = distance(n);
        float score = GREEDY ? top[h] : top[h] * scale + (__log2f(total[h]) + gumbel(h ? words.w : words.y));
        atomic_argmax(pairs + 1ll * (row + 8 * h) * num_samples + sample, score, token + chosen, left > 0, row + 8 * h < batch_size);
      }
    }
  }
};

// The last block to finish moves the winning pairs, or their token ids, and leaves zeros for the next launch.
// One more word counts the finished blocks. Each thread must have fenced its own.
__device__ void hand_over(unsigned long long* pairs, long long count, unsigned long long* samples, bool decode) {
  if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(pairs + count, 1) == gridDim.x - 1)) return;
  __threadfence();
  for (long long i = threadIdx.x; i <= count; i += THREADS) {
    unsigned long long winner = atomicExch(pairs + i, 0);
    if (i < count) samples[i] = answer(winner, decode);
  }
}
