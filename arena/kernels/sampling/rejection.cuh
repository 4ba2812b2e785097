// Any filter: each warp draws a proposal from the whole row, and the first that the filter keeps is the sample.
// A refusal settles every smaller proposal too, so only those that top all before them are looked at.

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

// Raises `refused` to the highest of the levels that the filter refuses.
__device__ void decide(Row row, Order order, float& refused, Filter& filter, Totals& totals, Orders& orders, Shared& s) {
  Tally above[LEVELS];
  orders.weigh_above(row, order, above, s);
  bool in_doubt = false;
  for (Tally tally : above) in_doubt |= !filter.refuses(tally) && tally.lightest > filter.least_allowance;
  if (TOP_K && TOP_P && in_doubt)
    filter.least_allowance = filter.most_allowance = filter.p * top_k_mass(row, filter.k, filter.bound, totals, orders, s);
#pragma unroll
  for (int j = 0; j < LEVELS; ++j)
    if (filter.refuses(above[j])) refused = order.levels[j];
}

__device__ int sample_by_rejection(Row row, Filter filter, RandomStream random, DrawNoise noise, Totals& totals, Orders& orders, Shared& s) {
  float bar = 0.f;  // the sums leave out tokens up to this
  // The filter refuses tokens up to this.
  float refused = filter.bound > 0.f ? __int_as_float(__float_as_int(filter.bound) - 1) : 0.f;
#pragma unroll 1
  for (unsigned round = 1;; ++round) {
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
    Order order = {token.weight};
#pragma unroll
    for (int j = 1; j < LEVELS; ++j) order.levels[j] = proposals.first_above(order.levels[j - 1]).weight;
    decide(row, order, refused, filter, totals, orders, s);
    if (refused < order.levels[LEVELS - 1]) return proposals.first_above(refused).index;
    bar = refused, noise = DrawNoise(random.words(round * THREADS + threadIdx.x));
  }
}
