// When rows wait for the GPU, helpers cannot stay, and the leader alone would be slow to list a flat row.
// So before they go, all blocks send it their own largest tokens as candidates, which they have just read.
#pragma once

#include "long_list.cuh"

constexpr int MOST_CANDIDATES = LISTED_TOKENS / CLUSTER;

// Whether a flat row will need a long list, for its large k or its ties, and has no trend that would favour one block.
// All warps of the cluster judge the same two lines.
__device__ bool suits_candidates(float first_prob, float middle_prob, int k) {
  int larger = __popc(__ballot_sync(FULL_WARP, first_prob > middle_prob));
  int smaller = __popc(__ballot_sync(FULL_WARP, first_prob < middle_prob));
  bool has_ties = larger + smaller <= 30, has_trend = max(larger, smaller) > 25;
  return larger + smaller && !has_trend && (k > SHORTLISTED / 2 || has_ties) && k <= LISTED_TOKENS * 2 / 5;
}

// `top` is the thread's largest token. A block's level is below the cut, unless it has far more than its share of the top k.
__device__ void send_candidates(Probs row, int k, float top, Shared& s) {
  constexpr int TOKENS_A_THREAD = GROUPS * GROUP_SIZE / (CLUSTER * THREADS);
  int wanted = safe_rank_of_maxima(THREADS, __expf(-__fdividef(k, row.size) * TOKENS_A_THREAD), 4.5f);
  unsigned bits[] = {__float_as_uint(top)};
  if (threadIdx.x == 0) s.num_shortlisted = 0;
  unsigned level = max(level_of_rank(bits, wanted, s), 1u);

  int bytes = 0, rank = s.helpers.rank();
  auto streamed_group = [&](unsigned n) { return (n / TEAMS * CLUSTER + rank) * TEAMS + n % TEAMS; };
  auto reserve = [&](int items) { return reserve_alone(&s.num_shortlisted, items); };
  auto put = [&](int slot, int token, float) { s.helpers.reports.send(0, listed_tokens + slot * CLUSTER + rank, token), bytes += sizeof(token); };
  gather(row, __uint_as_float(level), streamed_group, GROUPS / CLUSTER, MOST_CANDIDATES, reserve, put);
  __syncthreads();
  if (threadIdx.x == 0) s.helpers.reports.send(0, s.candidates + rank, {s.num_shortlisted, level}), bytes += sizeof(Candidates);
  s.helpers.report(bytes);
}

// Fails if a block's candidates did not fit, or their level was above the cut. That depends on the row alone, so it biases nothing.
__device__ bool sample_from_candidates(Probs row, int k, float p, long long* sample, Shared& s) {
  s.helpers.reports.wait();
  Candidates sent = s.candidates[threadIdx.x % CLUSTER];
  if (__any_sync(FULL_WARP, sent.count > MOST_CANDIDATES)) return false;
  return sample_from_list({row, sent.count * CLUSTER}, k, p, __reduce_max_sync(FULL_WARP, sent.level), sample, s);
}
