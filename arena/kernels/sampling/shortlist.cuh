// Small k: gather the few tokens that reach a lower bound on the cut, one to a thread, and race them.

constexpr int MOST_SHORT_K = 128, UNDECIDED = -1;

// This thread's probability if both filters keep it, and else 0. Spare threads share the comparisons.
__device__ float filtered(float mine, unsigned shortlisted, int k, float p, Totals& totals, Shared& s) {
  reinterpret_cast<float*>(s.shortlist_probs)[threadIdx.x] = mine;
  __syncthreads();
  unsigned bits = 32 - __clz(max(shortlisted, THREADS / 4) - 1), slot = threadIdx.x & (1 << bits) - 1, sharers = THREADS >> bits;
  float prob = reinterpret_cast<float*>(s.shortlist_probs)[slot], mass = 0.f;
  int larger = 0;
#pragma unroll 2
  for (unsigned i = threadIdx.x >> bits; 4 * i < shortlisted && slot < shortlisted; i += sharers) {
    float4 v = s.shortlist_probs[i];
    for (int n = 0; n < 4; ++n) add_if_above((&v.x)[n], prob, mass, larger);
  }
  s.shares[threadIdx.x] = {mass, larger};
  __syncthreads();
#pragma unroll
  for (unsigned i = 1; i < 4; ++i)
    if (i < sharers) mass += s.shares[slot + (i << bits)].weight, larger += s.shares[slot + (i << bits)].index;
  if (larger >= k) mine = 0.f;
  return mass <= p * totals.of_mass(mine) ? mine : 0.f;
}

// The choice of one thread, picked in proportion to its weight. A barrier must come between two calls.
__device__ Choice race(Choice mine, float speed, Shared& s) {
  unsigned key = race_key(mine.weight, speed);
  if (threadIdx.x % 32 == fastest(key)) s.proposals[threadIdx.x / 32] = mine, s.race_keys[threadIdx.x / 32] = key;
  __syncthreads();
  return s.proposals[fastest(s.race_keys[threadIdx.x % WARPS]) % WARPS];
}

// UNDECIDED when too many tokens reach the bound. That depends on the row alone, so it biases nothing.
__device__ int sample_from_shortlist(Row row, int k, float p, float bound, RandomStream random, Totals& totals, Shared& s) {
  int listed = list_groups(bound, s);
  if (listed > THREADS) return UNDECIDED;
  gather<4>(row, bound, listed, &s.num_shortlisted, THREADS, s, [](int slot, int token) { listed_tokens[slot] = token; });
  __syncthreads();
  int shortlisted = s.num_shortlisted;
  if (shortlisted > THREADS) return UNDECIDED;
  s.crew.dismiss();
  Choice mine = {0.f, 0};
  float speed = 0.f;
  if (threadIdx.x < shortlisted) {
    int token = listed_tokens[threadIdx.x];
    mine = {row.at(token), token};
    // Keyed by the token: the order of the list differs from run to run, and a seed must repeat its draw.
    speed = speed_of(random.words(1u << 31 | token).x);
  }
  if (TOP_P) return race({filtered(mine.weight, shortlisted, k, p, totals, s), mine.index}, speed, s).index;
#pragma unroll 1
  for (;;) {
    // Striking out losers and keeping the speeds leaves a fair race among the rest.
    Choice winner = race(mine, speed, s);
    if (__syncthreads_count(mine.weight > winner.weight) < k) return winner.index;
    if (mine.weight <= winner.weight) mine.weight = 0.f;
  }
}
