// Verification in one launch that reads only the rows it needs.
//
// A cluster of blocks takes a request step by step. It streams a step's rows into a softmax of each
// group of tokens, tests the draft, and stops at a rejection. It then draws the token,
// rereading a few groups. No sum depends on the cluster's size, so no result depends on the batch.
//
// The launcher defines THREADS, CLUSTER, WIDTH, STEPS (drafts + 1), the types TARGET and DRAFT, ALIGNED,
// BLOCK_RULE, and AHEAD: the steps that are read before they are known to be needed.

#include "rows.cuh"
#include "summary.cuh"
#include "noise.cuh"
#include "draw.cuh"

// Strides are in bytes.
extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS) CLUSTER_DIMS
    verify(const char* target, long long target_stride, const char* draft, long long slot_stride, long long step_stride,
           const char* tokens, long long token_stride, const char* positions, long long position_stride,
           const int* bounds, const int* slots, const float* temperatures, const unsigned long long* seeds,
           long long* sampled, int* num_sampled, const float* rates, bool fp64, const bool* watermarking,
           const char* contexts, long long context_stride, long long word_stride, long long context_length,
           const bool* skips, long long skip_stride, unsigned long long watermark_key) {
  __shared__ unsigned long long earliest[STEPS];
  int request = blockIdx.x / CLUSTER, lane = threadIdx.x % 32;
  int first = __ldg(bounds + request), last = min(__ldg(bounds + request + 1) - first, STEPS) - 1, slot = __ldg(slots + request);
  if (threadIdx.x < STEPS) inboxes[threadIdx.x].open_for_bytes(GROUPS * sizeof(Summary));
  announce_inboxes();
  if (threadIdx.x < STEPS) earliest[threadIdx.x] = ~0ull;
  __syncthreads();
  await_inboxes();
  auto target_row = [&](int step) { return Row<TARGET>{target + (first + step) * target_stride}; };
  auto draft_row = [&](int step) { return Row<DRAFT>{draft + slot * slot_stride + step * step_stride}; };

  // Lane i looks after step i. The first rows are on their way before the temperature has arrived.
  float temperature = __ldg(temperatures + slot);
  int drafted = lane < last ? low_word(tokens, (first + lane + 1) * token_stride) : -1;
  Noise noise = {__ldg(seeds + slot), unsigned(low_word(positions, first * position_stride))};
  for (int step = 0; step <= min(AHEAD, last); ++step) {
    target_row(step).prefetch(first_group());
    if (step < last) draft_row(step).prefetch(first_group());
  }
  bool greedy = temperature == 0.f, by_block = BLOCK_RULE && !greedy;
  float draft_scale = LOG2_E / temperature, u = noise.acceptance(lane);
  int count = __ffs(__ballot_sync(FULL_WARP, drafted < 0)) - 1;
  int step = rates ? __ffs(__ballot_sync(FULL_WARP, lane >= count || !(u < __ldg(rates + lane)))) - 1 : 0;
  float target_logit = lane < count ? target_row(lane).at(drafted) : 0.f;
  float draft_logit = DRAFT != ABSENT && lane < count ? draft_row(lane).at(drafted) : 0.f;

  Summary whole = {};  // of the latest step. The block rule may go back, so there each lane keeps its own step's.
  float rho = 1.f;
  int read = step, token = FAILED;
#pragma unroll 1
  for (;; ++step) {
#pragma unroll 1
    for (int wanted = max(min(step + AHEAD, count), by_block ? count - 1 : 0); read <= wanted; ++read)
      summarise(read, target_row(read), draft_row(read), read < count && !greedy, greedy, draft_scale);
    inboxes[step].wait();
    if (!BLOCK_RULE) whole = {};
    if (greedy) {
      token = best_token(step);
      if (rates || token != __shfl_sync(FULL_WARP, drafted, step)) break;
      continue;
    }
    Summary found = {whole_row(step, OF_TARGET, LOG2_E)};
    if (DRAFT != ABSENT && step < count) found.of[OF_DRAFT] = whole_row(step, OF_DRAFT, draft_scale);
    if (!BLOCK_RULE || lane == step) whole = found;
    if (rates || step == count) break;
    float log_ratio = found.of[OF_TARGET].log2_probability(target_logit, LOG2_E);
    if (DRAFT != ABSENT) log_ratio -= found.of[OF_DRAFT].log2_probability(draft_logit, draft_scale);
    float chance = __shfl_sync(FULL_WARP, log_ratio > -126.f ? fminf(rho * fast_exp2(fminf(log_ratio, 126.f)), 1.f) : 0.f, step);
    // The block rule has its one test of this kind after the last draft.
    bool tested = !by_block || step + 1 == count;
    if (tested && !(__shfl_sync(FULL_WARP, u, step + by_block) < chance)) break;
    if (!tested && lane == step + 1) rho = chance;
  }
  for (int late = step + 1; late < read; ++late) inboxes[late].wait();
  bool together = CLUSTER > 1 && DRAFT != ABSENT && !greedy && !watermarking && !fp64;
  if (blockIdx.x % CLUSTER && !together) return;

  for (step += !greedy; token == FAILED;) {  // step 0 cannot fail
    --step;
    auto its = [&](auto value) { return __shfl_sync(FULL_WARP, value, step); };
    auto softmax = [&](int row) { return Softmax{its(whole.of[row].top), its(whole.of[row].sum)}; };
    Step rows = {step, target_row(step), draft_row(step), softmax(OF_TARGET), softmax(OF_DRAFT), draft_scale, its(rho), its(drafted)};
    bool marked = watermarking && watermarking[slot] && !(skips && skips[(first + step) * skip_stride]);
    token = marked || fp64 ? UNDECIDED : by_proposals(rows, noise, together, earliest + step);
    if (token != UNDECIDED) continue;
    const char* context = contexts + (first + step) * context_stride;
    token = by_full_pass(rows, noise, marked, Watermark::of(context, word_stride, marked ? context_length : 0, watermark_key));
  }
  if (blockIdx.x % CLUSTER) return;
  if (threadIdx.x < STEPS) sampled[1ll * request * STEPS + lane] = lane == step ? token : drafted;
  if (threadIdx.x == 0) num_sampled[request] = step + 1;
}
