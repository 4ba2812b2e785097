// Any filter: draw from the whole row, and try again above a token that the filter refuses.

// A token is kept when fewer than k tokens are larger, and those weigh at most the allowance.
// After top-k the allowance is p times the survivors' mass, of which bounds are usually enough.
struct Filter {
  int k;
  float p, least_allowance, most_allowance;
  int low, high;  // bits of floats: the k-th largest token is at least the first, and below the second
};

// Narrows the allowance by one step of a search for the k-th largest token. Each step makes
// it likely that no further one is needed.
__device__ void tighten(Row row, Filter& filter, Shared& s) {
  bool settled = filter.high - filter.low <= 1;
  // High levels reread less, so it goes down by a third of the way, or by two octaves.
  int level = settled ? filter.low : filter.high - min((filter.high - filter.low + 2) / 3, 2 << 23);
  float least = __int_as_float(level);
  __syncthreads();
  if (threadIdx.x == 0) s.num_listed = 0;
  __syncthreads();
  int listed = list_groups(least, s);
  Tally mine = {};
#pragma unroll 1
  for (int first = threadIdx.x / 8; first < listed; first += 2 * TEAMS)
#pragma unroll
    for (int i = 0; i < 2; ++i)
      row.read(first + i * TEAMS < listed ? s.listed[first + i * TEAMS] : GROUPS, [&](float p) {
        if (p >= least) mine.fewest += 1, mine.lightest += p;
      });
  Tally all = block_total(mine, s.partial[2]);
  if (settled || all.fewest <= filter.k) filter.high = level, filter.least_allowance = filter.p * all.lightest;
  if (settled || all.fewest >= filter.k) filter.low = level, filter.most_allowance = filter.p * all.lightest;
}

// What a group's summary says about its tokens above prob, given that its maximum is one.
__device__ Tally bounds_above(float2 summary, float prob) {
  float rest = summary.y * (1.f + GROUP_SIZE * 0x1p-22f) - summary.x;  // the factor covers rounding
  int room = fminf(__fdividef(rest, prob), GROUP_SIZE);
  return {1, 1 + room, summary.x, room ? summary.y : summary.x};
}

// Rereads groups only until the bounds decide. With `raise_bar` it goes on after a refusal, and
// leaves every sum counting only the tokens above prob.
__device__ bool is_kept(Row row, float prob, bool refused, bool raise_bar, Filter& filter, Helpers& helpers, Shared& s) {
  Tally mine = {};
  for (int i = 0; i < OWNED; ++i) {
    int group = i * THREADS + threadIdx.x;
    if (s.summary[group].x <= prob) continue;
    Tally part = bounds_above(s.summary[group], prob);
    mine = {mine.fewest + 1, mine.most + part.most, mine.lightest + part.lightest, mine.heaviest + part.heaviest};
    if (part.most > 1 || raise_bar) s.listed[atomicAdd(&s.num_listed, 1)] = group;
  }
  for (int step = 0;; ++step) {
    bool helped = step && helpers.standing_by;
    Tally all = helped ? helpers.weigh(row, prob, s) : block_total(mine, s.partial[step % 2]);
    int first = step * 2 * TEAMS, listed = s.num_listed;
    bool exact = helped || first >= listed;
    if (exact) all.heaviest = all.lightest;
    refused |= (TOP_K && all.fewest >= filter.k) || (TOP_P && all.lightest > filter.most_allowance);
    while (TOP_K && TOP_P && exact && !refused && all.lightest > filter.least_allowance) {
      filter.high = min(filter.high, __float_as_int(prob) + 1);
      tighten(row, filter, s);
      refused = all.lightest > filter.most_allowance;
    }
    bool fits = (!TOP_K || all.most < filter.k) && (!TOP_P || all.heaviest <= filter.least_allowance);
    if (exact || (refused ? !raise_bar : fits)) return !refused;
    if (helpers.standing_by) continue;
    int group[2], larger = 0;
    float sum[2] = {};
    for (int i = 0; i < 2; ++i) {
      int slot = first + i * TEAMS + threadIdx.x / 8;
      group[i] = slot < listed ? s.listed[slot] : GROUPS;  // past the row's end, all zeros
      row.read(group[i], [&](float p) {
        if (p > prob) larger += 1, sum[i] += p;
      });
    }
    mine.fewest += larger, mine.most += larger;
    for (int i = 0; i < 2; ++i) {
      sum[i] = warp_sum<8>(sum[i]);
      if (threadIdx.x % 8 || group[i] == GROUPS) continue;
      Tally part = bounds_above(s.summary[group[i]], prob);
      mine.fewest -= 1, mine.most -= part.most;
      mine.lightest += sum[i] - part.lightest, mine.heaviest += sum[i] - part.heaviest;
      if (raise_bar) s.summary[group[i]].y = sum[i];
    }
  }
}

// `bound` is at most the k-th largest token. In a flat row few draws reach it, so the bar soon goes there.
__device__ int sample_by_rejection(Row row, Filter filter, float bound, RandomStream random, uint4 words, Helpers& helpers, Shared& s) {
  float bar = 0.f;      // the sums leave out tokens up to this
  float refused = 0.f;  // the filter refuses tokens up to this
  for (unsigned round = 1;; ++round) {
    auto group_weight = [&](int group) {
      float2 summary = s.summary[group];
      return summary.x > refused && summary.x >= bound ? summary.y : 0.f;
    };
    Choice token = draw_token(row, group_weight, bar, words, s);
    if (token.weight == 0.f) return 0;  // a row of NaN or of zeros
    // Early refusals are usually bad luck, and a plain retry is cheaper than raising the bar alone.
    bool far_below = TOP_K && round > 1 && token.weight < bound;
    bool raise_bar = round > 3 || far_below || helpers.standing_by, unfiltered = filter.k > row.size && filter.p > 1.f;
    if (far_below) refused = fmaxf(refused, __int_as_float(__float_as_int(bound) - 1));
    float prob = fmaxf(token.weight, refused);
    if (unfiltered || is_kept(row, prob, prob == refused, raise_bar, filter, helpers, s)) return token.index;
    refused = prob;
    if (raise_bar) bar = prob;
    words = random.words(round * THREADS + threadIdx.x);
  }
}
