// Mask, temperature, min-p, top-k, top-p, seeded Gumbel noise and log-probabilities, in one launch.
//
// A cluster of blocks streams a row, and leaves its first block, the leader, a summary of each of 1,024 groups. That one
// finishes, and rereads only the groups that can matter. With a small k it sorts the few best tokens, and only those get
// noise. With a larger k it keeps the survivors in shared memory. With none the summaries also hold each group's least
// hash, which bounds its scores, and the other blocks help to weigh a flat row for top-p. In a small batch without any
// filter, the one pass already scores every token.
// The groups are the same for every size of cluster, so no token depends on its batch.
//
// The launcher defines THREADS, CLUSTER, TYPE, LINES (128-byte lines a group), ALIGNED, MASKED, LOGPROBS, CACHED, and
// SLOT_WORDS (the 32-bit words of an entry of `slots`, or 0 without).

#include "draw.cuh"

// The token first, and then the `wanted` best. `sorted` holds `found` of those, and the rest are at -inf.
__device__ void write_logprobs(Leader& leader, Token token, int wanted, int found, long long* ids, float* logprobs, long long* rank) {
  float log_mass = logf(leader.whole_mass(&Summary::raw_mass, LOG2_E));
  int slot = threadIdx.x;
  if (slot <= min(wanted, found)) {
    Token shown = slot ? leader.s.sorted[slot - 1].token() : token;
    ids[slot] = shown.id, logprobs[slot] = shown.logit - leader.top - log_mass;
  }
  if (found < wanted && slot < 32) {
    bool unused = slot < leader.row.size;
    for (int i = 0; i < found; ++i) unused &= leader.s.sorted[i].token().id != slot;
    int place = found + inclusive_sum(int(unused));
    if (unused && place <= wanted) ids[place] = slot, logprobs[place] = minus_infinity();
  }
  int count = leader.count_reaching(fmaxf(token.logit, LOWEST));
  if (slot == 0) *rank = token.logit < LOWEST ? leader.row.size : count;
}

// Strides are in bytes. With `slots`, a row's settings and seed are those of its slot.
extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS) CLUSTER_DIMS
    sample(const char* logits, long long row_stride, int vocab_size, const float* temperature, const float* min_p,
           const int* top_k, const float* top_p, const unsigned long long* seed, const unsigned long long* pos, const int* slots,
           const unsigned char* allowed, long long allowed_stride, long long* tokens, int num_logprobs,
           long long* logprob_ids, float* logprobs, long long* ranks) {
  __shared__ Shared s;
  long long index = blockIdx.x / CLUSTER;
  Logits row = {reinterpret_cast<const Logits::Bits*>(logits + index * row_stride), unsigned(vocab_size), allowed + index * allowed_stride};
  long long slot = SLOT_WORDS ? __ldg(slots + index * SLOT_WORDS) : index;
  int k = __ldg(top_k + slot);
  Noise noise(__ldg(seed + slot), __ldg(pos + index));
  Request request = {__ldg(temperature + slot), __ldg(min_p + slot), __ldg(top_p + slot), 0 < k && k < vocab_size ? k : 0, noise};
  if (threadIdx.x == 32) s.num_listed = 0, s.helpers.open();
  summarise(row, request, s.summaries, s.mailbox);
  Leader leader = {row, request, s, 0.f, request.inverse_temperature()};
  if (blockIdx.x % CLUSTER) {
    if (!request.weighs()) return;
    __syncthreads();
    return s.helpers.serve([&](WeighTask task) { leader.top = task.top, leader.report(leader.weigh(task.cut, true)); });
  }
  s.mailbox.wait();

  Argmax highest = no_token();
  for (int i = 0; i < OWNED; ++i) highest.absorb({leader.own(i).top, {0.f, int(i * THREADS + threadIdx.x)}});
  highest = leader.best(highest);
  leader.top = highest.score;
  bool greedy = request.greedy() || !(fabsf(leader.top) <= -LOWEST), short_k = !greedy && request.short_k();
  int wanted = max(short_k ? request.top_k : 0, LOGPROBS && leader.top >= LOWEST ? num_logprobs : 0);
  int found = wanted ? sort_best(leader, wanted) : 0;
  if (short_k && !LOGPROBS && threadIdx.x >= 32) return;
  Token token;
  if (short_k) token = draw_from_sorted(leader, min(found, request.top_k));
  else if (greedy) token = first_of_group(leader, highest.token.id);
  else if (!(request.scores_all() && take_clear_winner(leader, token))) token = draw_by_races(leader);
  if (request.weighs()) s.helpers.dismiss();
  if (threadIdx.x == 0) tokens[index] = token.id;
  long long start = index * (1 + num_logprobs);
  if (LOGPROBS) write_logprobs(leader, token, num_logprobs, found, logprob_ids + start, logprobs + start, ranks + index);
}
