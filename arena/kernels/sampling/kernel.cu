// Top-k and top-p sampling in one launch and one pass over the probabilities.
//
// A cluster of blocks streams a row and leaves the maximum and the sum of each of its groups with
// the first block. That block finishes, and rereads only the groups that can matter. In a flat row those are many, and
// the other blocks stay to help.
// Both filters judge a token by the strictly larger ones, so ties at a cut stay.
//
// The launcher defines TOP_K, TOP_P, THREADS, CLUSTER, LINES (128-byte lines a group), ALIGNED and LISTED_TOKENS.

#include "block.cuh"
#include "summary.cuh"
#include "rereading.cuh"
#include "shortlist.cuh"
#include "flat.cuh"
#include "long_list.cuh"
#include "rejection.cuh"

constexpr int EVERY_TOKEN = 0x7fffffff;
constexpr float ALL_MASS = 1e30f;

// Top-k's survivors include every maximum above the k-th one's bin, and lie in the groups that reach that bin.
__device__ void bound_allowance(Filter& filter, int bin, Shared& s) {
  Tally mine = {};
  for (int i = 0; i < OWNED; ++i) {
    float2 summary = s.summary[i * THREADS + threadIdx.x];
    if (summary.x >= bin_start(bin)) mine.heaviest += summary.y;
    if (summary.x >= bin_start(bin + 1)) mine.lightest += summary.x;
  }
  Tally all = block_total(mine, s.partial[2]);
  filter.most_allowance = filter.p * all.heaviest;
  filter.least_allowance = filter.p * (filter.k == EVERY_TOKEN ? all.heaviest : all.lightest);
}

// In a CUDA graph the arguments never change, so each row counts its replays in `replays` and adds them to the offset.
extern "C" __global__ void __launch_bounds__(THREADS, 2) CLUSTER_DIMS
    sample(const float* probs, long long row_stride, int vocab_size, const int* top_k, const float* top_p,
           long long* samples, unsigned long long key, unsigned long long offset, unsigned long long* replays) {
  __shared__ Shared s;
  int index = blockIdx.x / CLUSTER;
  Row row = {probs + index * row_stride, vocab_size};
  int k = TOP_K ? top_k[index] : 0;
  float p = TOP_P ? top_p[index] : 1.f;
  unsigned long long replay = replays ? replays[index] : 0;
  float middle_prob = row.at(row.size / 64 * 32 + threadIdx.x % 32);
  summarise(row, s);
  Helpers helpers = {looks_flat(middle_prob, row)};
  if (blockIdx.x % CLUSTER) return helpers.standing_by ? serve(row, s) : void();

  k = 0 < k && k < row.size ? k : EVERY_TOKEN;
  p = p >= 1.f ? ALL_MASS : fmaxf(p, 0.f);
  if (threadIdx.x == 0) s.num_listed = s.num_shortlisted = 0;
  if (TOP_K) s.histogram.clear();
  RandomStream random = {key, offset + replay};
  uint4 words = random.words(threadIdx.x);
  asm volatile("" : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w));  // computed while the others finish
  if (CLUSTER > 1) __syncthreads();
  s.inbox.wait();

  int bin = k <= GROUPS ? bin_of_maximum(k, s) : 0;
  float bound = bin_start(bin);
  int token = TOP_K ? sample_from_shortlist(row, k, p, bound, random, s) : UNDECIDED;
  if (TOP_K && token == UNDECIDED && k <= LISTED_TOKENS && is_flat(bound, s) && !is_level(s))
    token = sample_from_long_list(row, k, p, bound, words, helpers, s);
  if (token == UNDECIDED) {
    Filter filter = {k, p, p, p, __float_as_int(bound), 0x7f800000};
    if (TOP_K && TOP_P && p < 1.f) bound_allowance(filter, bin, s);
    token = sample_by_rejection(row, filter, bound, random, words, helpers, s);
  }
  if (helpers.standing_by) s.crew.dismiss();
  if (threadIdx.x == 0) samples[index] = token;
  if (threadIdx.x == 0 && replays) replays[index] = replay + 1;
}
