// Small k: gather the few tokens that reach a lower bound on the cut, one to a thread, and race them.

constexpr int UNDECIDED = -1;

// Lists the tokens that reach a bound. Returns their number, which is more than `room` if they did not fit.
template <int AT_ONCE>
__device__ int gather(Row row, float bound, int room, Shared& s) {
  int listed = list_groups(bound, s);
  if (listed > room) return listed;
#pragma unroll 1
  for (int first = threadIdx.x / 8; first < listed; first += AT_ONCE * TEAMS) {
    int groups[AT_ONCE];
    unsigned long long hits[AT_ONCE] = {};
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      groups[i] = first + i * TEAMS < listed ? s.listed[first + i * TEAMS] : GROUPS;  // past the row's end, all zeros
      row.read(groups[i], [&](float p, int n) { hits[i] |= (p >= bound ? 1ull : 0ull) << n; });
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      if (hits[i] == 0) continue;
      for (int slot = atomicAdd(&s.num_shortlisted, __popcll(hits[i])); hits[i] && slot < room; hits[i] &= hits[i] - 1)
        listed_tokens[slot++] = Row::token(groups[i], __ffsll(hits[i]) - 1);
    }
  }
  __syncthreads();
  return s.num_shortlisted;
}

// This thread's probability if both filters keep it, and else 0.
__device__ float filtered(float mine, int shortlisted, int k, float p, Shared& s) {
  reinterpret_cast<float*>(s.shortlist_probs)[threadIdx.x] = mine;
  __syncthreads();
  int larger = 0;
  float4 mass = {};
  if (threadIdx.x < shortlisted) {
#pragma unroll 4
    for (int i = 0; 4 * i < shortlisted; ++i) {
      float4 v = s.shortlist_probs[i];
      if (v.x > mine) larger += 1, mass.x += v.x;
      if (v.y > mine) larger += 1, mass.y += v.y;
      if (v.z > mine) larger += 1, mass.z += v.z;
      if (v.w > mine) larger += 1, mass.w += v.w;
    }
  }
  if (larger >= k) mine = 0.f;
  float total = block_total({0, 0, mine, 0.f}, s.partial[2]).lightest;
  return mass.x + mass.y + mass.z + mass.w <= p * total ? mine : 0.f;
}

// UNDECIDED when too many tokens reach the bound. That depends on the row alone, so it biases nothing.
__device__ int sample_from_shortlist(Row row, int k, float p, float bound, RandomStream random, Shared& s) {
  if (LINES > 16 || k > THREADS / 2 || bound == 0.f) return UNDECIDED;
  int shortlisted = gather<1>(row, bound, THREADS, s);
  if (shortlisted > THREADS) return UNDECIDED;
  Choice mine = {0.f, 0};
  float speed = 0.f;
  if (threadIdx.x < shortlisted) {
    int token = listed_tokens[threadIdx.x];
    mine = {row.at(token), token};
    // Keyed by the token: the order of the list differs from run to run, and a seed must repeat its draw.
    speed = DrawNoise(0, random.words(1u << 31 | token).x).speed;
  }
  if (TOP_P) return race(mine, filtered(mine.weight, shortlisted, k, p, s), speed, s.finalists[0]).index;
  for (float weight = mine.weight;;) {
    // Striking out losers and keeping the speeds leaves a fair race among the rest.
    Choice winner = race(mine, weight, speed, s.finalists[0]);
    if (__syncthreads_count(weight > winner.weight) < k) return winner.index;
    if (weight <= winner.weight) weight = 0.f;
  }
}
