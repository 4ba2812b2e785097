// Any filter: each warp draws a proposal from the whole row, and the first that the filter keeps is the sample.
// A refusal settles every smaller proposal too, so only those that top all before them are looked at.

constexpr int LEVELS = 4;  // proposals that one reading of the row decides

// A token is kept when fewer than k tokens are larger, and those weigh at most the allowance.
// After top-k the allowance is p times the survivors' mass, of which bounds are usually enough.
struct Filter {
  int k;
  float p, least_allowance, most_allowance;
  float bound;  // at most the k-th largest token

  // Each takes a tally of the larger tokens.
  __device__ bool refuses(Tally above) const { return (TOP_K && above.fewest >= k) || (TOP_P && above.lightest > most_allowance); }
  __device__ bool keeps(Tally above) const { return (!TOP_K || above.most < k) && (!TOP_P || above.heaviest <= least_allowance); }
};

// What a group's summary says about its tokens above prob, given that its maximum is one.
__device__ Tally bounds_above(float2 summary, float prob) {
  float rest = summary.y * (1.f + GROUP_SIZE * 0x1p-22f) - summary.x;  // the factor covers rounding
  int room = fminf(__fdividef(rest, prob), GROUP_SIZE);
  return {1, 1 + room, summary.x, room ? summary.y : summary.x};
}

// This thread's share of that for the whole row.
__device__ Tally summed_bounds_above(float prob, Shared& s) {
  Tally mine = {};
#pragma unroll
  for (int i = 0; i < OWNED; ++i)
    if (float2 summary = s.summary[i * THREADS + threadIdx.x]; summary.x > prob) mine = mine + bounds_above(summary, prob);
  return mine;
}

// Rereads groups until one of the rising levels is sure to be kept, and raises `refused` to the one before it.
// If none is kept, every sum then counts only the tokens above the last.
__device__ bool keeps_a_level(Row row, float (&levels)[LEVELS], float& refused, Filter& filter, Totals& totals, Shared& s) {
  float lowest = levels[0], masses[LEVELS] = {};
  Tally unread = summed_bounds_above(lowest, s);
  int counts[LEVELS] = {}, listed = list_groups(just_above(lowest), s);
#pragma unroll 1
  for (int start = 0, end = 2 * TEAMS;; start = end, end *= 3) {
#pragma unroll 1
    for (int first = start + threadIdx.x / 32 * 4; first < min(end, listed); first += 2 * TEAMS) {
      int groups[2];
      float sums[2] = {};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        groups[i] = listed_group(first + i * TEAMS + threadIdx.x % 32 / 8, listed, s);
        row.read(groups[i], [&](float p) {
#pragma unroll
          for (int j = 0; j < LEVELS; ++j) add_if_above(p, levels[j], j == LEVELS - 1 ? sums[i] : masses[j], counts[j]);
        });
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        masses[LEVELS - 1] += sums[i], sums[i] = warp_sum<8>(sums[i]);
        if (threadIdx.x % 8 || groups[i] == GROUPS) continue;
        Tally part = bounds_above(s.summary[groups[i]], lowest);
        unread.most -= part.most, unread.heaviest -= part.heaviest;
        s.summary[groups[i]].y = sums[i];
      }
    }
    bool exact = end >= listed;
#pragma unroll 1
    for (;;) {
      if (levels[0] > refused) {
        Tally above = totals.of({counts[0], counts[0] + unread.most, masses[0], masses[0] + unread.heaviest});
        bool in_doubt = !filter.refuses(above) && above.lightest > filter.least_allowance;
        if (TOP_K && TOP_P && exact && in_doubt)
          filter.least_allowance = filter.most_allowance = filter.p * top_k_mass(row, filter.k, filter.bound, totals, s);
        if (!filter.refuses(above)) {
          if (exact || filter.keeps(above)) return true;
          break;
        }
        refused = levels[0];
      }
      if (refused == levels[LEVELS - 1] && exact) return false;
      if (refused == levels[LEVELS - 1]) break;
#pragma unroll
      for (int j = 1; j < LEVELS; ++j) levels[j - 1] = levels[j], masses[j - 1] = masses[j], counts[j - 1] = counts[j];
    }
  }
}

__device__ int sample_by_rejection(Row row, Filter filter, RandomStream random, DrawNoise noise, Totals& totals, Shared& s) {
  float bar = 0.f;  // the sums leave out tokens up to this
  // The filter refuses tokens up to this.
  float refused = filter.bound > 0.f ? __int_as_float(__float_as_int(filter.bound) - 1) : 0.f;
#pragma unroll 1
  for (unsigned round = 1;; ++round) {
    if (threadIdx.x == 0) s.num_listed = 0;
    Proposals proposals = propose(row, [&](int group) { return s.summary[group].x > refused ? s.summary[group].y : 0.f; }, bar, noise, s);
    if (proposals.first_above(0.f).weight == 0.f) return 0;  // a row of NaN or of zeros
    Choice token;
#pragma unroll 1
    for (; (token = proposals.first_above(refused)).weight > refused; refused = token.weight) {
      if (filter.k > row.size && filter.p > 1.f) return token.index;
      Tally above = totals.of(summed_bounds_above(token.weight, s));
      if (filter.keeps(above)) return token.index;
      if (!filter.refuses(above)) break;
    }
    float levels[LEVELS] = {token.weight};
#pragma unroll
    for (int j = 1; j < LEVELS; ++j) levels[j] = proposals.first_above(levels[j - 1]).weight;
    if (keeps_a_level(row, levels, refused, filter, totals, s)) return proposals.first_above(refused).index;
    bar = refused, noise = DrawNoise(random.words(round * THREADS + threadIdx.x));
    __syncthreads();
  }
}
