// Flat rows, where a random token is nearly always refused: list every token that reaches the k-th largest maximum,
// or for a larger k a sampled level, and find both cuts among those exactly.

constexpr int HELD = LISTED_TOKENS / THREADS;  // of the list, for a thread
constexpr float UNIT = 0x1p29f;                // of fixed-point mass, whose sums do not depend on their order
constexpr int BITS_OF_2 = 0x40000000;

// The bits of the value at which the weights, from the largest value down, reach `goal`. It lies from low to high.
template <int N, class Weight>
__device__ int value_reaching(int goal, const float (&values)[N], int count, Weight weight_of, int low, int high, Shared& s) {
#pragma unroll 1
  for (unsigned span = high - low; span;) {
    int shift = max(22 - __clz(span), 0);
    __syncthreads();
    s.histogram.clear();
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N && i * THREADS < count; ++i) {
      unsigned offset = __float_as_int(values[i]) - low;
      if (offset <= span) s.histogram.add(offset >> shift, weight_of(values[i]));
    }
    __syncthreads();
    low += s.histogram.find(goal) << shift, span = (1 << shift) - 1;
  }
  return low;
}

// `bound` is at most the k-th largest maximum, and may be raised. UNDECIDED if ties make the list too long, which biases nothing.
__device__ int sample_from_long_list(Row row, int k, float p, float& bound, uint4 words, Shared& s) {
  if (LINES > 16) return UNDECIDED;
  auto one = [](float) { return 1; };
  float maxima[OWNED], probs[HELD];
  for (int i = 0; i < OWNED; ++i) maxima[i] = s.summary[i * THREADS + threadIdx.x].x;
  if (threadIdx.x == 0) s.num_listed = s.num_shortlisted = 0;
  int low;
  if (bound > 0.f) {
    bound = __int_as_float(low = value_reaching(k, maxima, GROUPS, one, __float_as_int(bound), BITS_OF_2, s));
    if (__syncthreads_count(maxima[0] == bound) > THREADS / 2) return UNDECIDED;
  } else {
    low = likely_level(row, k, s);
  }
  int count = gather<2>(row, __int_as_float(low), LISTED_TOKENS, s);
  if (count < k || count > LISTED_TOKENS) return UNDECIDED;
#pragma unroll
  for (int i = 0; i < HELD; ++i) probs[i] = i * THREADS + threadIdx.x < count ? row.at(listed_tokens[i * THREADS + threadIdx.x]) : 0.f;

  low = value_reaching(k, probs, count, one, low, BITS_OF_2, s);
  float mass = 0.f;
  for (float prob : probs) mass += __float_as_int(prob) >= low ? prob : 0.f;
  float scale = __fdividef(UNIT, block_sum(mass, s.sums[1]));
  auto fixed_point = [&](float prob) { return __float2int_rn(prob * scale); };
  if (TOP_P && p < 1.f) low = value_reaching(int(p * UNIT) + 1, probs, count, fixed_point, low, BITS_OF_2, s);

  // A group by its survivors' mass, and then one of those.
  int* masses = s.listed;
  for (int i = 0; i < OWNED; ++i) masses[i * THREADS + threadIdx.x] = 0;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < HELD; ++i)
    if (__float_as_int(probs[i]) >= low) atomicAdd(masses + listed_tokens[i * THREADS + threadIdx.x] / GROUP_SIZE, fixed_point(probs[i]));
  __syncthreads();
  return draw_token(row, [&](int group) { return float(masses[group]); }, __int_as_float(low - 1), words, s).index;
}
