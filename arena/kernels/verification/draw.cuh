// The block rule's test and the final token, which one experiment settles together.
//
// Propose y from P with a uniform w. If w * P(y) < rho * P(y) - Q(y), which has chance Z, the step passes, and y
// follows the residual. If w >= rho the step fails. Otherwise propose again. So it passes with chance
// Z / (Z + 1 - rho), and nothing has to sum Z over the vocabulary. Token by token, rho is 1 and it never fails.
#pragma once

#include "random.cuh"
#include "summary.cuh"

constexpr int FAILED = -1, UNDECIDED = -2;
constexpr unsigned MOST_PROPOSALS = 2048;  // beyond these, a full pass is the cheaper way

struct Step {
  int index;
  TargetRow target;
  DraftRow draft;
  Softmax target_softmax, draft_softmax;
  float draft_scale, rho;
  int drafted;  // negative at the last step, where Q is 0

  __device__ float p(float logit) const { return __fdividef(target_softmax.weight(logit, LOG2_E), target_softmax.sum); }

  __device__ float q(int token) const {
    if (DRAFT == ABSENT || drafted < 0) return token == drafted;
    return __fdividef(draft_softmax.weight(draft.at(token), draft_scale), draft_softmax.sum);
  }
};

// Of all the blocks' earliest decisions.
__device__ unsigned long long earliest_of_cluster(unsigned long long* earliest) {
  sync_cluster();
  unsigned long long found = *of_block(earliest, threadIdx.x % CLUSTER);
  for (int lanes = CLUSTER / 2; lanes; lanes /= 2) found = min(found, __shfl_xor_sync(FULL_WARP, found, lanes));
  sync_cluster();
  return found;
}

// Warps take proposals in turn, and the earliest that decides counts. `earliest` starts as all ones.
// The first few nearly always decide, so every block makes those. With `together`, the blocks divide the rest.
__device__ int by_proposals(Step step, Noise noise, bool together, unsigned long long* earliest) {
  float tops[OWNED], groups[OWNED], tokens[HELD];
  collect(summaries_of(step.index, TARGET_ROW), every_group, tops, groups);
#pragma unroll
  for (int n = 0; n < OWNED; ++n) groups[n] *= step.target_softmax.weight(tops[n], LOG2_E);
  bool certain = step.drafted < 0;
#pragma unroll 1
  for (unsigned begin = 0, end; begin < MOST_PROPOSALS; begin = end) {
    bool divided = together && begin;
    unsigned stride = divided ? READERS : WARPS;
    int outcome = UNDECIDED;
    end = certain ? 1 : together ? min(begin + 2 * stride, MOST_PROPOSALS) : MOST_PROPOSALS;
#pragma unroll 1
    for (unsigned number = begin + (divided ? first_group() : threadIdx.x / 32); number < end && outcome == UNDECIDED; number += stride) {
      uint4 words = noise.words(Noise::PROPOSE, step.index, number);
      Place place = pick(groups, uniform(words.x));
      int group = min(place.n * 32 + place.lane, GROUPS - 1);
      if (__any_sync(FULL_WARP, *static_cast<volatile unsigned long long*>(earliest) >> 32 < number)) break;
      step.target.read(group, tokens);
      if (!certain) step.draft.prefetch(group);
#pragma unroll
      for (int n = 0; n < HELD; ++n) tokens[n] = step.target_softmax.weight(tokens[n], LOG2_E);
      place = pick(tokens, uniform(words.y));
      int token = min(__shfl_sync(FULL_WARP, token_of(group, place.n), place.lane), WIDTH - 1);
      float w = uniform(words.z);
      if (certain || step.q(token) < (step.rho - w) * step.p(step.target.at(token))) outcome = token;
      else if (w >= step.rho) outcome = FAILED;
      if (outcome != UNDECIDED && threadIdx.x % 32 == 0) atomicMin(earliest, 1ull * number << 32 | unsigned(outcome));
    }
    if (!divided && __syncthreads_or(outcome != UNDECIDED)) return int(*earliest);
    if (unsigned long long found = divided ? earliest_of_cluster(earliest) : ~0ull; found != ~0ull) return int(found);
  }
  return UNDECIDED;
}

struct Best {
  double score;
  int token;
  double mass;  // so that the order of the sum does not show

  __device__ void absorb(Best other) {
    if (other.score > score || (other.score == score && other.token < token)) score = other.score, token = other.token;
    mass += other.mass;
  }
};

// The same outcome by the definition, with Gumbel noise for every token.
__device__ __noinline__ int by_full_pass(Step step, Noise noise, bool marked, Watermark mark) {
  __shared__ Best finalists[WARPS];
  for (bool residual = true;; residual = false) {
    Best best = {minus_infinity(), 0, 0.f};
    for (int token = threadIdx.x; token < WIDTH; token += THREADS) {
      float weight = step.p(step.target.at(token));
      if (residual) weight = step.rho * weight - step.q(token);
      if (weight > 0.f) best.absorb({logf(weight) + (marked ? mark.gumbel(token) : noise.gumbel(step.index, token)), token, weight});
    }
    for (int lanes = 16; lanes; lanes /= 2)
      best.absorb({__shfl_xor_sync(FULL_WARP, best.score, lanes), __shfl_xor_sync(FULL_WARP, best.token, lanes),
                   __shfl_xor_sync(FULL_WARP, best.mass, lanes)});
    __syncthreads();
    if (threadIdx.x % 32 == 0) finalists[threadIdx.x / 32] = best;
    __syncthreads();
    best = finalists[0];
    for (int warp = 1; warp < WARPS; ++warp) best.absorb(finalists[warp]);
    if (step.rho < 1.f && !(noise.acceptance(step.index) * (best.mass + (1.f - step.rho)) < best.mass)) return FAILED;
    if (best.mass > 0.f || !residual) return best.token;
  }
}
