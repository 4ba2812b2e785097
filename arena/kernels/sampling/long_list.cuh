// Flat rows, where a random token is nearly always refused: list every token that reaches the k-th largest maximum,
// or else a sampled level, and find both cuts among those exactly.

constexpr float UNIT = 0x1p29f;  // of fixed-point mass, whose sums do not depend on their order

struct LongList {
  Row row;
  int count;

  // Calls visit(prob, token) on this thread's share.
  template <class Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll 1
    for (int slot = threadIdx.x; slot < count; slot += 2 * THREADS) {
      int token = listed_tokens[slot], other = slot + THREADS < count ? listed_tokens[slot + THREADS] : row.size;
      float prob = row.at(token), others = row.at(other);
      visit(prob, token), visit(others, other);
    }
  }

  // The bits of a level at which the weights, from the largest token down, reach `goal`. No token lies between it and
  // the one that does so, which is from low to high. With a scale of 0, each weighs 1.
  __device__ int level_reaching(int goal, float scale, int low, int high, Shared& s) const {
#pragma unroll 1
    for (unsigned span = high - low; span;) {
      int shift = max(22 - __clz(span), 0);
      __syncthreads();
      s.histogram.clear();
      __syncthreads();
      for_each([&](float prob, int) {
        unsigned offset = __float_as_int(prob) - low;
        if (offset <= span) s.histogram.add(offset >> shift, scale == 0.f ? 1 : __float2int_rn(prob * scale));
      });
      __syncthreads();
      int bin = s.histogram.find(goal);
      low += bin << shift, span = goal == s.histogram.fine[bin] ? 0 : min((1 << shift) - 1, high - low);
    }
    return low;
  }
};

__device__ int largest_bits(Shared& s) {
  unsigned top = 0;
  for (int i = 0; i < OWNED; ++i) top = max(top, __float_as_uint(s.summary[i * THREADS + threadIdx.x].x));
  top = __reduce_max_sync(FULL_WARP, top);
  if (threadIdx.x % 32 == 0) s.extremes[1][threadIdx.x / 32].x = top;
  __syncthreads();
  return __reduce_max_sync(FULL_WARP, s.extremes[1][threadIdx.x % WARPS].x);
}

// `bound` is at most the k-th largest token. Fails if a sampled level proves too high, or ties make the list too long.
// That depends on the row alone, so it biases nothing.
__device__ bool sample_from_long_list(Row row, int k, float p, float bound, long long* sample, Helpers& helpers, Shared& s) {
  LongList list = {row};
  int high = largest_bits(s), cut = __float_as_int(bound);
#pragma unroll 1
  for (bool sampled = bound == 0.f || k > GROUPS * 3 / 4;; sampled = true) {
    if (sampled) cut = max(likely_level(row, k, s), cut);
    list.count = helpers.list(row, __int_as_float(cut), s);
    if (k <= list.count && list.count <= LISTED_TOKENS) break;
    if (sampled) return false;
  }

  // Top-k's cut by count, and then top-p's by mass.
  float scale = 0.f;
#pragma unroll 1
  for (int goal = k;; goal = int(p * UNIT) + 1) {
    cut = list.level_reaching(goal, scale, cut, high, s);
    if (scale != 0.f) break;
    float mass = 0.f;
    list.for_each([&](float prob, int) { mass += __float_as_int(prob) >= cut ? prob : 0.f; });
    scale = __fdividef(UNIT, block_total({0, mass}, s.partial).mass);
    if (!TOP_P || p >= 1.f || scale == 0.f) break;
  }

  // A group by its survivors' mass, and then one of those.
  int* masses = s.listed;
  for (int i = 0; i < OWNED; ++i) masses[i * THREADS + threadIdx.x] = 0;
  __syncthreads();
  list.for_each([&](float prob, int token) {
    if (__float_as_int(prob) >= cut) atomicAdd(masses + token / GROUP_SIZE, __float2int_rn(prob * scale));
  });
  __syncthreads();
  auto group_weight = [&](int group) { return float(masses[group]); };
  weigh_runs(group_weight, s);
  if (threadIdx.x < 32) *sample = draw_token(row, group_weight, __int_as_float(cut - 1), s).id;
  return true;
}
