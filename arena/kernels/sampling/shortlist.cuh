// Small k: gather the few tokens that reach a lower bound on the cut, one to a thread, and race them.

constexpr int MOST_SHORT_K = THREADS / 2, UNDECIDED = -1;

// Lists the tokens that reach a bound. Returns their number, which is more than `room` if they did not fit.
template <int BATCH>
__device__ int gather(Row row, float bound, int room, Shared& s) {
  unsigned listed = list_groups(bound, s);
  if (listed > room) return listed;
  auto first_of = [&](unsigned line) { return listed_group(line / LINES, listed, s) * GROUP_SIZE + line % LINES * 32 + threadIdx.x % 8 * 4; };
#pragma unroll 1
  for (unsigned start = threadIdx.x / 32 * 4; start < listed * LINES; start += BATCH * TEAMS) {
    unsigned line = start + threadIdx.x % 32 / 8, hits = 0;
    int firsts[BATCH];
    float4 v[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) v[i] = row.four_at(firsts[i] = first_of(line + i * TEAMS));
#pragma unroll
    for (int n = 0; n < 4 * BATCH; ++n) mark(hits, n, (&v[n / 4].x)[n % 4] >= bound);
#pragma unroll 1
    for (int slot = reserve(&s.num_shortlisted, __popc(hits)); hits && slot < room; ++slot) {
      unsigned n = take_highest(hits);
      listed_tokens[slot] = pick<BATCH>(firsts, n / 4) + n % 4;
    }
  }
  __syncthreads();
  return s.num_shortlisted;
}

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
  int shortlisted = gather<4>(row, bound, THREADS, s);
  if (shortlisted > THREADS) return UNDECIDED;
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
