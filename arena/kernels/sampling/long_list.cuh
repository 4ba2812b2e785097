// Exact cuts: list every token that reaches a level a little under the k-th largest, and search among those.

constexpr int HELD = LISTED_TOKENS / THREADS;  // of the list, for a thread
constexpr float UNIT = 0x1p29f;                // of fixed-point mass, whose sums do not depend on their order
constexpr int BITS_OF_2 = 0x40000000;

// The bits of a level at which the weights of the values of for_each(visit), from the largest down, reach `goal`.
// No value lies between it and the one that does so.
template <class ForEach, class Weight>
__device__ int level_reaching(int goal, ForEach for_each, Weight weight_of, int low, Shared& s) {
#pragma unroll 1
  for (unsigned span = BITS_OF_2 - low; span;) {
    int shift = max(22 - __clz(span), 0);
    __syncthreads();
    s.histogram.clear();
    __syncthreads();
    for_each([&](float prob) {
      if (unsigned offset = __float_as_int(prob) - low; offset <= span) s.histogram.add(offset >> shift, weight_of(prob));
    });
    __syncthreads();
    int bin = s.histogram.find(goal);
    low += bin << shift, span = goal == s.histogram.fine[bin] ? 0 : (1 << shift) - 1;
  }
  return low;
}

struct LongList {
  float probs[HELD];
  int count;

  // False if the level proves too high, or ties make the list too long.
  __device__ bool fill(Row row, int k, float level, Orders& orders, Shared& s) {
    count = orders.list_tokens(row, level, s);
    if (count < k || count > LISTED_TOKENS) return false;
#pragma unroll
    for (int i = 0; i < HELD; ++i) probs[i] = 0.f;
    for_slots([&](int i, int slot) { probs[i] = slot < count ? row.at(listed_tokens[slot]) : 0.f; });
    return true;
  }

  template <class Visit>
  __device__ void for_slots(Visit visit) const {
#pragma unroll
    for (int i = 0; i < HELD; i += 4) {
      if (i * THREADS >= count) break;
      for (int j = i; j < i + 4; ++j) visit(j, j * THREADS + threadIdx.x);
    }
  }

  template <class Visit>
  __device__ void operator()(Visit visit) const {
    for_slots([&](int i, int) { visit(probs[i]); });
  }
};

// The bits of top-k's cut, which is `low` or more, and the mass of its survivors.
struct Survivors {
  int cut;
  float mass;
};

template <class ForEach>
__device__ Survivors survivors_among(ForEach for_each, int k, float low, Totals& totals, Shared& s) {
  int cut = level_reaching(k, for_each, [](float) { return 1; }, __float_as_int(low), s);
  float mass = 0.f;
  for_each([&](float prob) { mass += prob >= __int_as_float(cut) ? prob : 0.f; });
  return {cut, totals.of_mass(mass)};
}

// `bound` is at most the k-th largest token.
__device__ float top_k_mass(Row row, int k, float bound, Totals& totals, Orders& orders, Shared& s) {
  float level = k <= GROUPS / 4 && bound > 0.f ? bound : fmaxf(likely_level(row, k, totals, s).level, bound);
  if (LongList list; k <= LISTED_TOKENS && list.fill(row, k, level, orders, s)) return survivors_among(list, k, level, totals, s).mass;
  bound = fmaxf(bound, just_above(0.f));
  auto whole_row = [&](auto visit) {
#pragma unroll 1
    for (int group = threadIdx.x / 8; group < GROUPS; group += TEAMS)
      if (s.summary[group].x >= bound) row.read(group, visit);
  };
  return survivors_among(whole_row, k, bound, totals, s).mass;
}

// For flat rows, where a random token is nearly always refused. UNDECIDED depends on the row alone, so it biases nothing.
__device__ int sample_from_long_list(Row row, int k, float p, float bound, DrawNoise noise, Totals& totals, Orders& orders, Shared& s) {
  auto [level, likely_count] = likely_level(row, k, totals, s);
  if (level >= bound && likely_count > 2 * LISTED_TOKENS) return UNDECIDED;
  level = fmaxf(level, bound);
  LongList list;
  if (!list.fill(row, k, level, orders, s)) return UNDECIDED;
  Survivors survivors = survivors_among(list, k, level, totals, s);
  int cut = survivors.cut;
  auto fixed_point = [scale = __fdividef(UNIT, survivors.mass)](float prob) { return __float2int_rn(prob * scale); };
  if (TOP_P && p < 1.f) cut = level_reaching(int(p * UNIT) + 1, list, fixed_point, cut, s);

  int* masses = s.listed;  // of each group's survivors
  for (int i = 0; i < OWNED; ++i) masses[i * THREADS + threadIdx.x] = 0;
  __syncthreads();
  list.for_slots([&](int i, int slot) {
    if (__float_as_int(list.probs[i]) >= cut) atomicAdd(masses + listed_tokens[slot] / GROUP_SIZE, fixed_point(list.probs[i]));
  });
  __syncthreads();
  return propose(row, [&](int group) { return float(masses[group]); }, __int_as_float(cut - 1), noise, s).mine.index;
}
