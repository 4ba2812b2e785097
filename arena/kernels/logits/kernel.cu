// Mask, temperature, min-p, top-k, top-p, seeded Gumbel noise and log-probabilities, in one launch.
//
// A cluster of blocks streams a row, and leaves the first block a summary of each of 1,024 groups of tokens. That block
// finishes, and rereads only the groups that can matter. With a small k it sorts the few best tokens, and only those get
// noise. With a larger k it keeps the survivors in shared memory. With none the summaries also hold each group's least
// hash, which bounds its scores, and the other blocks help to weigh a flat row for top-p. In a small batch without any
// filter, the one pass already scores every token.
// The groups are the same for every size of cluster, so no token depends on its batch.
//
// The launcher defines THREADS, CLUSTER, TYPE, LINES (128-byte lines a group), ALIGNED, MASKED, LOGPROBS and CACHED.

#include "row.cuh"
#include "noise.cuh"
#include "summary.cuh"
#include "finisher.cuh"
#include "cuts.cuh"
#include "draw.cuh"

// The token first, and then the `wanted` best. `sorted` holds `found` of those, and the rest are at -inf.
__device__ void write_logprobs(Finisher& f, Token token, int wanted, int found, long long* ids, float* logprobs, long long* rank) {
  float log_mass = logf(f.whole_mass(&Summary::raw_mass, LOG2_E));
  int slot = threadIdx.x;
  if (slot <= min(wanted, found)) {
    Token shown = slot ? f.s.sorted[slot - 1].token() : token;
    ids[slot] = shown.id, logprobs[slot] = shown.logit - f.top - log_mass;
  }
  if (found < wanted && slot < 32) {
    bool unused = slot < f.row.size;
    for (int i = 0; i < found; ++i) unused &= f.s.sorted[i].token().id != slot;
    int place = found + inclusive_sum(int(unused));
    if (unused && place <= wanted) ids[place] = slot, logprobs[place] = minus_infinity();
  }
  int count = f.count_reaching(fmaxf(token.logit, LOWEST));
  if (slot == 0) *rank = token.logit < LOWEST ? f.row.size : count;
}

// Strides are in bytes.
extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS) CLUSTER_DIMS
    sample(const char* logits, long long row_stride, int vocab_size, const float* temperature, const float* min_p,
           const int* top_k, const float* top_p, const unsigned long long* seed, const unsigned long long* pos,
           const unsigned char* allowed, long long allowed_stride, long long* tokens, int num_logprobs,
           long long* logprob_ids, float* logprobs, long long* ranks) {
  __shared__ Shared s;
  long long index = blockIdx.x / CLUSTER;
  Row row = {logits + index * row_stride, allowed + index * allowed_stride, vocab_size};
  int k = __ldg(top_k + index);
  Noise noise(__ldg(seed + index), __ldg(pos + index));
  Request request = {__ldg(temperature + index), __ldg(min_p + index), __ldg(top_p + index), 0 < k && k < vocab_size ? k : 0, noise};
  if (threadIdx.x == 32) s.num_listed = 0, s.crew.open();
  summarise(row, request, s.summaries, s.inbox);
  Finisher f = {row, request, s, 0.f, request.inverse_temperature()};
  if (blockIdx.x % CLUSTER) {
    if (!request.weighs()) return;
    __syncthreads();
    return s.crew.serve([&](Weighing order) { f.top = order.top, f.report(f.weigh(order.cut, true)); });
  }
  s.inbox.wait();

  Bid highest = no_bid();
  for (int i = 0; i < OWNED; ++i) highest.absorb({f.own(i).top, {0.f, int(i * THREADS + threadIdx.x)}});
  highest = f.best(highest);
  f.top = highest.score;
  bool greedy = request.greedy() || !(fabsf(f.top) <= -LOWEST), short_k = !greedy && request.short_k();
  int wanted = max(short_k ? request.top_k : 0, LOGPROBS && f.top >= LOWEST ? num_logprobs : 0);
  int found = wanted ? sort_best(f, wanted) : 0;
  if (short_k && !LOGPROBS && threadIdx.x >= 32) return;
  Token token;
  if (short_k) token = draw_from_sorted(f, min(found, request.top_k));
  else if (greedy) token = first_of_group(f, highest.token.id);
  else if (!(request.scores_all() && take_clear_winner(f, token))) token = draw_by_races(f);
  if (request.weighs()) s.crew.dismiss();
  if (threadIdx.x == 0) tokens[index] = token.id;
  long long start = index * (1 + num_logprobs);
  if (LOGPROBS) write_logprobs(f, token, num_logprobs, found, logprob_ids + start, logprobs + start, ranks + index);
}
