// The steps that the finishing block takes together. It rereads only the groups that a step can concern.

#include "histogram.cuh"

constexpr int WARPS = THREADS / 32, OWNED = GROUPS / THREADS;

// Sorts as 64 bits, the best first.
struct __align__(16) Entry {
  unsigned inverted_id, key;
  float weight, score;

  __device__ Token token() const { return {value_of(key), int(~inverted_id)}; }
};

struct Shared {
  Summary summaries[GROUPS];
  Token listed[GROUPS];  // a group, in place of an id, and the least logit that is wanted of it
  Entry shortlist[THREADS], sorted[MOST_SHORT_K];
  Histogram histogram;
  uint4 partial[2][WARPS];
  int num_listed, num_shortlisted;
  Inbox inbox;
};

extern __shared__ Token cache[];  // [CACHED]

struct Bid {
  float score;
  Token token;

  __device__ void absorb(Bid other) {
    if (other.score > score || (other.score == score && other.token.id < token.id)) *this = other;
  }

  __device__ Bid best_of_warp() const {
    unsigned key = key_of(score), best = __reduce_max_sync(FULL_WARP, key);
    int id = __reduce_min_sync(FULL_WARP, key == best ? token.id : LAST_TOKEN);
    return {value_of(best), {__shfl_sync(FULL_WARP, token.logit, last_lane(key == best && token.id == id)), id}};
  }
};

__device__ Bid no_bid() { return {minus_infinity(), {minus_infinity(), LAST_TOKEN}}; }

// In float64, so that neither the order of a list nor the size of the batch shows in a token.
struct Tally {
  double mass;
  int count;
};

struct Finisher {
  Row row;
  Request request;
  Shared& s;
  float top, inverse_temperature;
  int turn = 0, listed_before = 0;
  int cached = -1;  // tokens in the cache, which then holds all that can still matter

  __device__ Summary own(int i) const { return s.summaries[i * THREADS + threadIdx.x]; }
  __device__ float scaled(float logit) const { return (logit - top) * inverse_temperature; }
  __device__ float weight(float logit) const { return fast_exp2((logit - top) * (LOG2_E * inverse_temperature)); }
  __device__ float score(Token token) const { return scaled(token.logit) + request.noise.gumbel(token.id); }

  // Each lane gets the value of one warp. Buffers alternate, so one barrier is enough.
  template <class Value>
  __device__ Value exchanged(Value of_warp) {
    uint4* partial = s.partial[turn ^= 1];
    if (threadIdx.x % 32 == 0) *reinterpret_cast<Value*>(partial + threadIdx.x / 32) = of_warp;
    __syncthreads();
    return *reinterpret_cast<Value*>(partial + threadIdx.x % WARPS);
  }

  __device__ Bid best(Bid mine) { return exchanged(mine.best_of_warp()).best_of_warp(); }

  // The softmax's denominator, from one of the sums of each summary.
  __device__ float whole_mass(float Summary::*sum, float scale) {
    float mass = 0.f;
    for (int i = 0; i < OWNED; ++i) mass += own(i).*sum * fast_exp2((own(i).top - top) * scale);
    return warp_sum<WARPS>(exchanged(warp_sum(mass)));
  }

  // Calls visit(chunk, its first id, bound) on all chunks that reach the cut and their group's bound. A barrier must follow.
  template <class Bound, class Visit>
  __device__ void for_chunks(Token cut, Bound bound_of, Visit visit) {
    constexpr int AT_ONCE = 2;
    for (int i = 0, group = threadIdx.x; i < OWNED; ++i, group += THREADS)
      if (float bound = fmaxf(bound_of(own(i)), cut.logit); own(i).top >= bound && Token{own(i).top, group * GROUP_SIZE}.reaches(cut))
        s.listed[atomicAdd(&s.num_listed, 1) - listed_before] = {bound, group};
    __syncthreads();
    int lines = (s.num_listed - listed_before) * LINES;
    listed_before = s.num_listed;
    auto first_of = [&](int line) {
      return line < lines ? s.listed[line / LINES].id * GROUP_SIZE + line % LINES * LINE + threadIdx.x % 8 * CHUNK : LAST_TOKEN + 1;
    };
    Chunk chunks[AT_ONCE], next[AT_ONCE];
    for (int i = 0; i < AT_ONCE; ++i) next[i] = row.load(first_of(threadIdx.x / 8 + i * TEAMS));
#pragma unroll 1
    for (int line = threadIdx.x / 8; line < lines; line += AT_ONCE * TEAMS) {
      for (int i = 0; i < AT_ONCE; ++i) chunks[i] = next[i], next[i] = row.load(first_of(line + (AT_ONCE + i) * TEAMS));
#pragma unroll
      for (int i = 0; i < AT_ONCE; ++i) {
        float bound = s.listed[min(line + i * TEAMS, lines - 1) / LINES].logit;
        chunks[i].mask();
        if (largest_in(chunks[i].maxima()) >= bound) visit(chunks[i], first_of(line + i * TEAMS), bound);
      }
    }
  }

  // The same for single tokens that also reach the cut. It suits few of them.
  template <class Bound, class Visit>
  __device__ void for_tokens(Token cut, Bound bound_of, Visit visit) {
    for (int slot = threadIdx.x; slot < cached; slot += THREADS)
      if (cache[slot].reaches(cut)) visit(cache[slot]);
    if (cached >= 0) return;
    for_chunks(cut, bound_of, [&](Chunk chunk, int first, float bound) {
#pragma unroll 1
      for (unsigned hits = chunk.reaching(bound); hits; hits &= hits - 1)
        if (Token token = {chunk[__ffs(hits) - 1], first + __ffs(hits) - 1}; token.reaches(cut)) visit(token);
    });
  }

  template <class Visit>
  __device__ void for_tokens(Token cut, Visit visit) {
    for_tokens(cut, [](Summary) { return LOWEST; }, visit);
  }

  // Returns how many tokens reach the cut.
  __device__ int fill_cache(Token cut) {
    cached = -1;
    __syncthreads();
    if (threadIdx.x == 0) s.num_shortlisted = 0;
    for_chunks(cut, [](Summary) { return LOWEST; }, [&](Chunk chunk, int first, float) {
      unsigned hits = 0;
#pragma unroll
      for (int n = 0; n < CHUNK; ++n) hits |= Token{chunk[n], first + n}.reaches(cut) << n;
      int slot = atomicAdd(&s.num_shortlisted, __popc(hits));
      for (; hits && slot < CACHED; hits &= hits - 1) cache[slot++] = {chunk[__ffs(hits) - 1], first + __ffs(hits) - 1};
    });
    __syncthreads();
    if (s.num_shortlisted <= CACHED) cached = s.num_shortlisted;
    return s.num_shortlisted;
  }

  // Of the tokens that reach a cut.
  __device__ Tally tally(Token cut) {
    Tally mine = {};
    if (cached >= 0) for_tokens(cut, [&](Token token) { mine.mass += weight(token.logit), mine.count += 1; });
    else for_chunks(cut, [](Summary) { return LOWEST; }, [&](Chunk chunk, int first, float) {
      float mass = 0.f;
#pragma unroll
      for (int n = 0; n < CHUNK; ++n)
        if (Token{chunk[n], first + n}.reaches(cut)) mass += weight(chunk[n]), mine.count += 1;
      mine.mass += mass;
    });
    mine = exchanged(Tally{warp_sum(mine.mass), __reduce_add_sync(FULL_WARP, mine.count)});
    return {warp_sum<WARPS>(mine.mass), warp_sum<WARPS>(mine.count)};
  }

  // The first of a chunk's largest.
  __device__ Token best_of_chunk(int first) const {
    Chunk chunk = row.load(first);
    chunk.mask();
    float logit = largest_in(chunk.maxima());
    return {logit, first + __ffs(chunk.reaching(logit)) - 1};
  }
};
