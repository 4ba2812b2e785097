// Verification in one launch that reads only what it needs.
//
// A cluster of blocks takes a request step by step. It streams a step's target row into a softmax of each group of
// tokens, tests the draft, and stops at a rejection. It then draws the token, rereading a few groups. A few requests
// would leave the GPU idle, so there each step has a cluster of its own, which assumes that the earlier ones accept.
// No sum depends on the clusters, so no result depends on the batch.
//
// The launcher defines THREADS, RESIDENT (blocks on a multiprocessor), CLUSTER, WIDTH, DRAFT_WIDTH, STEPS (drafts + 1),
// the types TARGET and DRAFT, ALIGNED, SLOT_WORDS, BLOCK_RULE, SPREAD (a cluster for each step) and BOUNDED (see accept.cuh).

#include "accept.cuh"
#include "draw.cuh"

// The last of a request's clusters to report finds the first that stopped, and leaves the ballot zero again.
__device__ void report(unsigned long long* ballot, int step, bool stopped, int count, int* num_sampled) {
  unsigned long long vote = (1ull << 32) + (unsigned(stopped) << step), votes = atomicAdd(ballot, vote) + vote;
  if (votes >> 32 == count + 1) *ballot = 0, *num_sampled = __ffs(votes);
}

// Strides are in bytes.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) CLUSTER_DIMS
    verify(const char* target, long long target_stride, const char* draft, long long slot_stride, long long step_stride,
           const char* tokens, long long token_stride, const char* positions, long long position_stride,
           const int* bounds, const int* slots, const float* temperatures, const float* draft_temperatures,
           const unsigned long long* seeds, long long* sampled, int* num_sampled, unsigned long long* ballots,
           const float* rates, bool fp64, const bool* watermarking,
           const char* contexts, long long context_stride, long long word_stride, long long context_length,
           const bool* skips, long long skip_stride, unsigned long long watermark_key) {
  __shared__ unsigned long long earliest[STEPS];
  int cluster = blockIdx.x / CLUSTER, request = SPREAD ? cluster / STEPS : cluster, step = SPREAD ? cluster % STEPS : 0;
  int lane = threadIdx.x % 32;
  int first = __ldg(bounds + request), last = min(__ldg(bounds + request + 1) - first, STEPS) - 1, slot = __ldg(slots + request * SLOT_WORDS);
  // The first rows are on their way before the request's settings have arrived.
  Request rows = {target + first * target_stride, draft + slot * slot_stride, target_stride, step_stride};
  if (step <= last) rows.target(step).prefetch(first_group());
  if (!BOUNDED && step < last) rows.draft(step).prefetch(first_group());
  if (threadIdx.x < PASSES * OWN_STEPS) open_mailbox(threadIdx.x);
  announce_mailboxes();
  // Lane i looks after step i.
  float temperature = __ldg(temperatures + slot), draft_temperature = DRAFT == ABSENT ? 1.f : __ldg(draft_temperatures + slot);
  int drafted = lane < last ? low_word(tokens, (first + lane + 1) * token_stride) : -1;
  Noise noise = {__ldg(seeds + slot), unsigned(low_word(positions, first * position_stride))};
  if (threadIdx.x < STEPS) earliest[threadIdx.x] = ~0ull;
  __syncthreads();
  await_mailboxes();

  bool greedy = temperature == 0.f, by_block = BLOCK_RULE && !greedy;
  float u = noise.acceptance(lane);
  int count = __ffs(__ballot_sync(FULL_WARP, drafted < 0)) - 1;
  sampled += 1ll * request * STEPS;
  if (SPREAD && step > count) return void(sampled[step] = -1);
  if (rates) step = __ffs(__ballot_sync(FULL_WARP, lane >= count || !(u < __ldg(rates + lane)))) - 1, u = 1.f;  // and there it fails
  rows.draft_scale = LOG2_E / draft_temperature;
  rows.target_logit = rows.target(lane).at(drafted);
  if (DRAFT != ABSENT) rows.draft_logit = rows.draft(lane).at(drafted);
  auto of_step = [&](auto value) { return __shfl_sync(FULL_WARP, value, step); };

  int token = 0;
  bool stopped;
#pragma unroll 1
  for (;; ++step) {
    int begin = step;
    if (by_block) step = max(step, count - 1);
#pragma unroll 1
    for (int i = begin; i <= step; ++i) rows.read(i, greedy, i < count);
    if (greedy) {
      await(step, TARGET_ROW);
      token = best_token(step);
      stopped = rates || token != of_step(drafted);
    } else {
#pragma unroll 1
      for (int i = begin; i <= step; ++i) rows.join_target(i);
      stopped = step == count || !rows.accepts(begin, step + 1, __shfl_sync(FULL_WARP, u, step + by_block));
    }
    if (stopped || SPREAD) break;
  }
  bool reports = SPREAD && blockIdx.x % CLUSTER == CLUSTER - 1 && threadIdx.x == THREADS - 1;  // it is the least needed
  if (reports) report(ballots + request, step, stopped, count, num_sampled + request);
  bool together = CLUSTER > 1 && DRAFT != ABSENT && !greedy && !watermarking && !fp64;
  if (blockIdx.x % CLUSTER && !together) return;

  for (; stopped && !greedy; --step) {
    auto softmax = [&](Softmax all) { return Softmax{of_step(all.top), of_step(all.sum)}; };
    Step chosen = {step, rows.target(step), rows.draft(step), softmax(rows.target_softmax), softmax(rows.draft_softmax),
                   rows.draft_scale, of_step(rows.rho), of_step(drafted)};
    bool marked = watermarking && watermarking[slot] && !(skips && skips[(first + step) * skip_stride]);
    token = marked || fp64 ? UNDECIDED : by_proposals(chosen, noise, together, earliest + step);
    if (token == UNDECIDED) {
      const char* context = contexts + (first + step) * context_stride;
      token = by_full_pass(chosen, noise, marked, Watermark::of(context, word_stride, marked ? context_length : 0, watermark_key));
    }
    if (token != FAILED) break;  // at the latest where rho is 1
  }
  if (blockIdx.x % CLUSTER) return;
  if (threadIdx.x < STEPS && (!SPREAD || lane == step)) sampled[lane] = stopped && lane == step ? token : drafted;
  if (!SPREAD && threadIdx.x == 0) num_sampled[request] = step + 1;
}
