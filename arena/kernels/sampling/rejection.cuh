// Any filter: draw from the whole row, and try again above a token that the filter refuses.
#pragma once

#include "bound.cuh"
#include "draw.cuh"
#include "leader.cuh"

// A token is kept when fewer than k tokens are larger, and those weigh at most the allowance.
// After top-k the allowance is p times the survivors' mass, of which bounds are usually enough.
struct Filter {
  int k;
  float p, least_allowance, most_allowance;
  int low, high;  // bits of floats: the k-th largest token is at least the first, and below the second

  __device__ bool refuses(CountAndMass above) const { return (TOP_K && above.count >= k) || (TOP_P && above.mass > most_allowance); }

  // Beside their maxima, those groups have room for only so many tokens above prob. The factor covers rounding.
  __device__ bool surely_keeps(float prob, Bounds above) const {
    float rest = above.heaviest * (1.001f + GROUP_SIZE * 0x1p-22f) - above.maxima.mass;
    bool by_count = !TOP_K || k == EVERY_TOKEN || rest < (k - above.maxima.count) * prob;
    return by_count && (!TOP_P || above.heaviest <= least_allowance);
  }

  // Top-k's survivors include every maximum above the k-th token's bin, and lie in the groups that reach that bin.
  __device__ void bound_allowance(Bounds in_bin, Bounds above_bin) {
    most_allowance = p * in_bin.heaviest;
    least_allowance = p * (k == EVERY_TOKEN ? in_bin.heaviest : above_bin.maxima.mass);
  }

  // The token in [low, high) that is nearest to a level, out of the maxima and the row's first few. Else the level itself.
  __device__ int token_near(Probs row, int level, Shared& s) const {
    float tokens[] = {row.at_unbranched(threadIdx.x), s.summary[threadIdx.x].x, s.summary[THREADS + threadIdx.x].x};
    unsigned nearest = ~0u;  // twice the distance, plus 1 if it lies below
    for (float token : tokens)
      if (int bits = __float_as_int(token); low <= bits && bits < high) nearest = min(nearest, 2u * abs(bits - level) + (bits < level));
    nearest = __reduce_min_sync(FULL_WARP, across_warps<WARPS>(__reduce_min_sync(FULL_WARP, nearest), s.extremes));
    return nearest == ~0u ? level : nearest % 2 ? level - nearest / 2 : level + nearest / 2;
  }

  // Narrows the allowance by one step of a search for the k-th largest token. High levels reread less, so it goes down by
  // a third of the way, or by two octaves. It tries tokens' own values, since ties at the cut would take it to the last bit.
  __device__ void tighten(Probs row, float bar, Shared& s) {
    int step = min((high - low + 2) / 3, 2 << 23);
    int level = high - low <= 1 ? low : max(token_near(row, high - step, s), low + 1);
    float below = just_below(__int_as_float(level));
    CountAndMass reaching = weigh_alone(row, below, bar > below ? Reading::ALL : Reading::UNCLEAR, s);
    bool is_cut = level == low || (level == high - 1 && reaching.count >= k);
    if (is_cut || reaching.count <= k) high = level, least_allowance = p * reaching.mass;
    if (is_cut || reaching.count >= k) low = level, most_allowance = p * reaching.mass;
  }
};

// Fills s.proposals with independent draws, and s.bounds. Two idle warps bound the masses on both sides of `bin`.
template <class Weight>
__device__ void propose(Probs row, Weight group_weight, float bar, int bin, Shared& s) {
  int warp = threadIdx.x / 32;
  weigh_runs(group_weight, s);
  if (warp < PROPOSALS + (TOP_K && TOP_P ? 2 : 0)) {
    float level = just_below(bin_start(bin + warp - PROPOSALS));
    if (warp < PROPOSALS) {
      Token token = draw_token(row, group_weight, bar, s);
      level = token.prob;
      if (threadIdx.x % 32 == 0) s.proposals[warp] = token;
    }
    Bounds bounds = bounds_above(level, s);
    if (threadIdx.x % 32 == 0) s.bounds[warp] = bounds;
  }
  __syncthreads();
}

// The k-th largest token is in `bin`, or above it. The first round's noise must be made.
__device__ int sample_by_rejection(Probs row, int k, float p, int bin, RandomStream random, Leader& leader, Shared& s) {
  Filter filter = {k, p, p, p, __float_as_int(bin_start(bin)), INFINITY_BITS};
  float bar = 0.f;                             // the sums leave out tokens up to this
  float refused = just_below(bin_start(bin));  // the filter refuses tokens up to this
  for (unsigned round = 1;; ++round) {
    propose(row, [&](int group) { return s.summary[group].x > refused ? s.summary[group].y : 0.f; }, bar, bin, s);
    if (TOP_K && TOP_P && p < 1.f && round == 1) filter.bound_allowance(s.bounds[PROPOSALS], s.bounds[PROPOSALS + 1]);
#pragma unroll 1
    for (int n = 0; n < PROPOSALS; ++n) {
      Token token = s.proposals[n];
      Bounds bounds = s.bounds[n];
      if (token.prob == 0.f || filter.surely_keeps(token.prob, bounds)) return token.id;  // 0 in a row of NaN or of zeros
      if (filter.refuses(bounds.maxima)) refused = fmaxf(refused, token.prob);

      // Early refusals are usually bad luck, and the next proposal is cheaper than raising the bar.
      bool is_last = n == PROPOSALS - 1, in_doubt = token.prob > refused;
      if (!in_doubt && (!is_last || bar == refused)) continue;
      float level = fmaxf(token.prob, refused);
      CountAndMass above = leader.weigh(row, level, is_last, s);
      if (is_last || leader.has_helpers) bar = level;
      while (TOP_K && TOP_P && in_doubt && !filter.refuses(above) && above.mass > filter.least_allowance) {
        filter.high = min(filter.high, __float_as_int(level) + 1);
        filter.tighten(row, bar, s);
      }
      if (in_doubt && !filter.refuses(above)) return token.id;
      refused = level;
    }
    make_noise(random, round, s);
  }
}
