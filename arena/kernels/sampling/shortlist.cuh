// Small k: gather the few tokens that reach a lower bound on the cut, one to a thread, and race them.

constexpr int UNDECIDED = -1;

// This thread's probability if both filters keep it, and else 0. Spare threads share the comparisons.
__device__ float filtered(float mine, unsigned shortlisted, int k, float p, Shared& s) {
  reinterpret_cast<float*>(s.shortlist_probs)[threadIdx.x] = mine;
  __syncthreads();
  unsigned bits = 32 - __clz(max(shortlisted, THREADS / 4) - 1), slot = threadIdx.x & (1 << bits) - 1, sharers = THREADS >> bits;
  float prob = reinterpret_cast<float*>(s.shortlist_probs)[slot], mass = 0.f;
  int larger = 0;
#pragma unroll 1
  for (unsigned i = threadIdx.x >> bits; 4 * i < shortlisted && slot < shortlisted; i += sharers) {
    float4 v = s.shortlist_probs[i];
    for (int n = 0; n < 4; ++n) add_if_above((&v.x)[n], prob, mass, larger);
  }
  s.parts[threadIdx.x] = {mass, larger};
  __syncthreads();
#pragma unroll
  for (unsigned i = 1; i < 4; ++i)
    if (i < sharers) mass += s.parts[slot + (i << bits)].weight, larger += s.parts[slot + (i << bits)].index;
  if (larger >= k) mine = 0.f;
  return mass <= p * block_sum(mine, s.sums[1]) ? mine : 0.f;
}

// UNDECIDED when too many tokens reach the bound. That depends on the row alone, so it biases nothing.
__device__ int sample_from_shortlist(Row row, int k, float p, float bound, RandomStream random, Shared& s) {
  if (k > THREADS / 2 || bound == 0.f) return UNDECIDED;
  int shortlisted = list_tokens(row, bound, THREADS, s);
  if (shortlisted > THREADS) return UNDECIDED;
  Choice mine = {0.f, 0};
  float speed = 0.f;
  if (threadIdx.x < shortlisted) {
    int token = listed_tokens[threadIdx.x];
    mine = {row.at(token), token};
    // Keyed by the token: the order of the list differs from run to run, and a seed must repeat its draw.
    speed = speed_of(random.words(1u << 31 | token).x);
  }
  if (TOP_P) return race(mine, filtered(mine.weight, shortlisted, k, p, s), speed, s.finalists[0]).index;
  for (float weight = mine.weight;;) {
    // Striking out losers and keeping the speeds leaves a fair race among the rest.
    Choice winner = race(mine, weight, speed, s.finalists[0]);
    if (__syncthreads_count(weight > winner.weight) < k) return winner.index;
    if (weight <= winner.weight) weight = 0.f;
  }
}
