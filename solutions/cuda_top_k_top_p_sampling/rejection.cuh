// Any filter: draw from the whole row, and try again above a token that the filter refuses.

// A token is kept when fewer than k tokens are larger, and those weigh at most the allowance.
// After top-k the allowance is p times the survivors' mass, of which bounds are usually enough.
struct Filter {
  int k;
  float p, least_allowance, most_allowance;
};

// The mass of the k largest tokens and their ties, by radix selection. `bound` is at most the k-th.
__device__ float top_k_mass(Row row, int k, float bound, Shared& s) {
  constexpr unsigned LARGEST = 0x3fffffff;  // the bits of the last float below 2
  unsigned cut = 0;
  float mass = 0.f;
#pragma unroll 1
  for (int shift = 20; shift >= -10; shift -= 10) {
    __syncthreads();
    s.histogram.clear();
    __syncthreads();
#pragma unroll 1
    for (int group = threadIdx.x / 8; group < GROUPS; group += TEAMS)
      if (s.summary[group].x >= fmaxf(bound, __uint_as_float(cut)))
        row.read(group, [&](float p, int) {
          unsigned bits = min(__float_as_uint(p), LARGEST);
          if (!(p > 0.f && p >= bound)) return;
          if (shift < 0) mass += bits >= cut ? p : 0.f;
          else if ((bits ^ cut) >> shift < 1024) s.histogram.add(bits >> shift & 1023);
        });
    __syncthreads();
    if (shift >= 0) cut |= s.histogram.find(k) << shift;
  }
  return block_total({0, 0, mass, 0.f}, s.partial[2]).lightest;
}

// What a group's summary says about its tokens above prob, given that its maximum is one.
__device__ Tally bounds_above(float2 summary, float prob) {
  float rest = summary.y * (1.f + GROUP_SIZE * 0x1p-22f) - summary.x;  // the factor covers rounding
  int room = fminf(__fdividef(rest, prob), GROUP_SIZE);
  return {1, 1 + room, summary.x, room ? summary.y : summary.x};
}

// Rereads groups only until the bounds decide. With `raise_bar` it goes on after a refusal, and
// leaves every sum counting only the tokens above prob.
__device__ bool is_kept(Row row, float prob, bool refused, bool& raise_bar, Filter& filter, float bound, Shared& s) {
  Tally mine = {};
  for (int i = 0; i < OWNED; ++i) {
    int group = i * THREADS + threadIdx.x;
    if (s.summary[group].x <= prob) continue;
    Tally part = bounds_above(s.summary[group], prob);
    mine = {mine.fewest + 1, mine.most + part.most, mine.lightest + part.lightest, mine.heaviest + part.heaviest};
    if (part.most > 1 || raise_bar) s.listed[atomicAdd(&s.num_listed, 1)] = group;
  }
  for (int step = 0;; ++step) {
    Tally all = block_total(mine, s.partial[step % 2]);
    int first = step * 2 * TEAMS, listed = s.num_listed;
    bool exact = first >= listed;
    // Refusing by mass alone takes nearly all of a flat row, so the bar may as well rise.
    if (!TOP_K && listed == (row.size + GROUP_SIZE - 1) / GROUP_SIZE) raise_bar = true;
    if (exact) all.heaviest = all.lightest;
    refused |= (TOP_K && all.fewest >= filter.k) || (TOP_P && all.lightest > filter.most_allowance);
    if (TOP_K && TOP_P && exact && !refused && all.lightest > filter.least_allowance) {
      filter.least_allowance = filter.most_allowance = filter.p * top_k_mass(row, filter.k, bound, s);
      refused = all.lightest > filter.most_allowance;
    }
    bool fits = (!TOP_K || all.most < filter.k) && (!TOP_P || all.heaviest <= filter.least_allowance);
    if (exact || (refused ? !raise_bar : fits)) return !refused;
    int group[2], larger = 0;
    float sum[2] = {};
    for (int i = 0; i < 2; ++i) {
      int slot = first + i * TEAMS + threadIdx.x / 8;
      group[i] = slot < listed ? s.listed[slot] : GROUPS;  // past the row's end, all zeros
      row.read(group[i], [&](float p, int) {
        if (p > prob) larger += 1, sum[i] += p;
      });
    }
    mine.fewest += larger, mine.most += larger;
    for (int i = 0; i < 2; ++i) {
      sum[i] = lane_sum<8>(sum[i]);
      if (threadIdx.x % 8 || group[i] == GROUPS) continue;
      Tally part = bounds_above(s.summary[group[i]], prob);
      mine.fewest -= 1, mine.most -= part.most;
      mine.lightest += sum[i] - part.lightest, mine.heaviest += sum[i] - part.heaviest;
      if (raise_bar) s.summary[group[i]].y = sum[i];
    }
  }
}

// `bound` is at most the k-th largest token.
__device__ int sample_by_rejection(Row row, Filter filter, float bound, Philox philox, uint4 words, Shared& s) {
  float bar = 0.f;      // the sums leave out tokens up to this
  float refused = 0.f;  // the filter refuses tokens up to this
  for (unsigned round = 1;; ++round) {
    auto group_weight = [&](int group) {
      float2 summary = s.summary[group];
      return summary.x > refused && summary.x >= bound ? summary.y : 0.f;
    };
    int start = draw<OWNED>(group_weight, Luck(words.x, words.y), s.finalists[0]).index * GROUP_SIZE;
    if (threadIdx.x == 0) s.num_listed = 0;
    auto token_weight = [&](int i) {
      float p = i < GROUP_SIZE ? row.at(start + i) : 0.f;
      return p > bar ? p : 0.f;
    };
    Choice token = draw<(GROUP_SIZE + THREADS - 1) / THREADS>(token_weight, Luck(words.z, words.w), s.finalists[1]);
    if (token.weight == 0.f) return 0;  // a row of NaN or of zeros
    // Early refusals are usually bad luck, and a plain retry is cheaper than raising the bar.
    bool raise_bar = round > 3, unfiltered = filter.k > row.size && filter.p > 1.f;
    float prob = fmaxf(token.weight, refused);
    if (unfiltered || is_kept(row, prob, prob == refused, raise_bar, filter, bound, s)) return start + token.index;
    refused = prob;
    if (raise_bar) bar = prob;
    words = philox.words(round * THREADS + threadIdx.x);
  }
}
