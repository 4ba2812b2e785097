// Top-k and top-p sampling in one launch and one pass over the probabilities.
//
// A cluster of blocks streams a row and leaves the maximum and the sum of each of its groups with its first block,
// the leader. That one finishes, and rereads only the groups that can matter. In a flat row those are many, and the other
// blocks stay to help, or leave their largest tokens. Both filters judge a token by the strictly larger ones, so ties stay.
//
// The launcher defines TOP_K, TOP_P, THREADS, CLUSTER, LINES (128-byte lines a group), ALIGNED, LISTED_TOKENS and
// CROWDED (top-k, with more clusters than the GPU runs at once).

#include "candidates.cuh"
#include "rejection.cuh"
#include "shortlist.cuh"

constexpr int SMALL_K = 100;  // above it, rejection is quicker than a list, unless the row is flat

__device__ void clear_for_top_k(Shared& s) {
  if (threadIdx.x == THREADS - 1) s.bin = 0, s.top_k_mass = ~0u;
  s.histogram.clear<THREADS>();
  empty_lists(s);
}

// By the first method that suits the row.
__device__ void finish(Probs row, int k, float p, bool is_coarse, RandomStream random, long long* sample, Leader leader, Shared& s) {
  bool listable = TOP_K && k <= LISTED_TOKENS;
  int bin = listable ? bin_from_maxima(k, s) : 0;
  if (listable && !is_coarse && (k <= SMALL_K || is_flat(bin, s))) {
#pragma unroll 1
    for (bool mended = false;; mended = true) {
      if (k <= SHORTLISTED / 2 && bin && sample_from_shortlist(row, k, p, bin_start(bin), sample, s)) return;
      int poor_bin = bin;
      if (mended || (bin = bin_from_heavy_groups(row, k, bin, s)) == poor_bin) break;
      empty_lists(s);
    }
    if (is_flat(bin, s) && !is_level(s)) {
      if (sample_from_long_list(row, k, p, bin_start(bin), sample, leader.has_helpers, s)) return;
      __syncthreads();
      leader.tasks = s.tasks;
    }
  }
  int token = sample_by_rejection(row, k, p, bin, random, leader, s);
  if (threadIdx.x == 0) *sample = token;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) CLUSTER_DIMS
    sample(const unsigned* probs, long long row_stride, int vocab_size, const int* top_k, const float* top_p,
           long long* samples, unsigned long long seed, unsigned long long offset, const unsigned long long* graph_seed,
           const unsigned long long* graph_offset) {
  __shared__ Shared shared;
  Shared& s = opaque_shared(shared);
  int index = blockIdx.x / CLUSTER;
  Probs row = {opaque_global(probs + index * row_stride), unsigned(vocab_size)};
  int k = TOP_K ? top_k[index] : 0;
  float p = TOP_P ? top_p[index] : 1.f;
  RandomStream random = {seed, offset, graph_seed, graph_offset};
  float middle_prob = row.at(row.size / 64 * 32 + threadIdx.x % 32), first_prob = CROWDED ? row.at(threadIdx.x % 32) : 0.f;
  float own_top = summarise(row, s, [&] {
    if (blockIdx.x % CLUSTER) return;
    if (TOP_K) clear_for_top_k(s);
    make_noise(random, 0, s);
  });

  k = 0 < k && k < vocab_size ? k : EVERY_TOKEN;
  p = p >= 1.f ? ALL_MASS : fmaxf(p, 0.f);
  // A list takes the leader long, and its helpers would keep waiting rows off the GPU meanwhile.
  bool flat = looks_flat(middle_prob, row), in_the_way = CROWDED && k <= LISTED_TOKENS;
  // Among few distinct values, ties make the list for a large k long, and rejection needs few rounds.
  bool is_coarse = TOP_K && SHORTLISTED / 2 < k && k <= LISTED_TOKENS && flat && mostly_repeats(middle_prob);
  bool by_candidates = flat && in_the_way && !is_coarse && suits_candidates(first_prob, middle_prob, k);
  Leader leader = {flat && !in_the_way};
  if (by_candidates) send_candidates(row, k, own_top, s);
  if (blockIdx.x % CLUSTER) return leader.has_helpers ? serve(row, s) : void();

  s.mailbox.wait();
  if (by_candidates) {
    if (sample_from_candidates(row, k, p, samples + index, s)) return;
    clear_for_top_k(s);
  }
  finish(row, k, p, is_coarse, random, samples + index, leader, s);
  if (leader.has_helpers) s.helpers.dismiss();
}
