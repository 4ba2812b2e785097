// Top-k and top-p sampling in one launch and one pass over the probabilities.
//
// A cluster of blocks streams a row and leaves the maximum and the sum of each of its groups with
// the first block. That block finishes, and rereads only the groups that can matter. Where those may be many, the other
// blocks help.
// Both filters judge a token by the strictly larger ones, so ties at a cut stay.
//
// The launcher defines TOP_K, TOP_P, THREADS, CLUSTER, CREW, LINES (128-byte lines a group), ALIGNED and LISTED_TOKENS.

#include "block.cuh"
#include "summary.cuh"
#include "rereading.cuh"
#include "proposals.cuh"
#include "shortlist.cuh"
#include "flat.cuh"
#include "long_list.cuh"
#include "rejection.cuh"

constexpr int EVERY_TOKEN = 0x7fffffff;
constexpr float ALL_MASS = 1e30f;

// Top-k's survivors include every maximum above the k-th one's bin, and lie in the groups that reach that bin.
__device__ void bound_allowance(Filter& filter, int bin, Totals& totals, Shared& s) {
  Tally mine = {};
  for (int i = 0; i < OWNED; ++i) {
    float2 summary = s.summary[i * THREADS + threadIdx.x];
    if (summary.x >= bin_start(bin)) mine.heaviest += summary.y;
    if (summary.x >= bin_start(bin + 1)) mine.lightest += summary.x;
  }
  Tally all = totals.of(mine);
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
  bool finishes = blockIdx.x % CLUSTER == 0;
  open_inboxes(s);
  RandomStream random = {key, offset + replay};
  DrawNoise noise = {};
  if (!TOP_K && finishes) prefetch_first_lines(row), noise = DrawNoise(random.words(threadIdx.x)).pinned();
  if (threadIdx.x == 0) s.num_listed = s.num_shortlisted = 0;
  if (TOP_K && finishes) s.histogram.clear();
  summarise(row, s);
  if (!finishes) return serve(row, s);

  k = TOP_K && 0 < k && k < row.size ? k : EVERY_TOKEN;
  p = p >= 1.f ? ALL_MASS : fmaxf(p, 0.f);
  if (CLUSTER > 1 && TOP_K) __syncthreads();
  s.inbox.wait();

  Orders orders;
  Totals totals = {s.partial};
  int bin = k <= GROUPS ? bin_of_maximum(k, s) : 0;
  float bound = bin_start(bin);
  bool short_k = k <= MOST_SHORT_K && bound > 0.f;
  int token = short_k ? sample_from_shortlist(row, k, p, bound, random, totals, s) : UNDECIDED;
  if (token == UNDECIDED) {
    if (TOP_K) noise = DrawNoise(random.words(threadIdx.x));
    if (short_k || (k <= LISTED_TOKENS && is_flat(bound, totals, s))) token = sample_from_long_list(row, k, p, bound, noise, totals, orders, s);
    Filter filter = {k, p, p, p, bound};
    if (token == UNDECIDED && TOP_K && TOP_P && p < 1.f) bound_allowance(filter, bin, totals, s);
    if (token == UNDECIDED) token = sample_by_rejection(row, filter, random, noise, totals, orders, s);
    s.crew.dismiss();
  }
  if (threadIdx.x == 0) samples[index] = token;
  if (threadIdx.x == 0 && replays) replays[index] = replay + 1;
}
